# A web server behind the farm's balancer. Each pod weighs 4 units, and a local-1c-2g
# MCN takes 20, so 2 replicas fit one MCN and 12 need three:
#
#   make web.tar && mcnctl image import web.tar
#   kubectl apply -f examples/web.yaml
#   kubectl scale deployment web --replicas 12
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels:
      app: web
  template:
    metadata:
      labels:
        app: web
    spec:
      containers:
        - name: web
          image: localhost/web:1
          ports:
            - name: http
              containerPort: 8080
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
          readinessProbe:
            httpGet:
              path: /healthz
              port: http
            periodSeconds: 2
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: http
