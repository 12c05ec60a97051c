apiVersion: v1
kind: ConfigMap
metadata: {name: nginx}
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    error_log /dev/stderr;
    events {}
    http {
      access_log /dev/stdout;
      client_body_temp_path /tmp/body;
      proxy_temp_path /tmp/proxy;
      fastcgi_temp_path /tmp/fastcgi;
      uwsgi_temp_path /tmp/uwsgi;
      scgi_temp_path /tmp/scgi;
      server {
        listen 80;
        location = /healthz { access_log off; return 200; }
        location / { root /www; auth_basic site; auth_basic_user_file /auth/users; }
      }
    }
  index.html: hello from nginx
---
apiVersion: v1
kind: ConfigMap
metadata: {name: redis}
data:
  redis.conf: |
    dir /data
    appendonly yes
---
apiVersion: v1
kind: Secret
metadata: {name: passwords}
stringData: {users: "ann:{PLAIN}sesame", redis: sesame}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: nginx}
spec:
  selector: {matchLabels: {app: nginx}}
  template:
    metadata: {labels: {app: nginx}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 101, runAsGroup: 101, fsGroup: 101, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: main
          image: localhost/nginx:1
          ports: [{name: http, containerPort: 80}]
          readinessProbe: {httpGet: {path: /healthz, port: http}}
          livenessProbe: {httpGet: {path: /healthz, port: http}}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/nginx/nginx.conf, subPath: nginx.conf}
            - {name: site, mountPath: /www}
            - {name: auth, mountPath: /auth}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: nginx}}
        - {name: site, configMap: {name: nginx, items: [{key: index.html, path: index.html}]}}
        - {name: auth, secret: {secretName: passwords, defaultMode: 0400}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: redis}
spec:
  selector: {matchLabels: {app: redis}}
  template:
    metadata: {labels: {app: redis}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 999, fsGroup: 999}
      containers:
        - name: main
          image: localhost/redis:1
          args: [/etc/redis/redis.conf, --requirepass, $(REDISCLI_AUTH)]
          env: [{name: REDISCLI_AUTH, valueFrom: {secretKeyRef: {name: passwords, key: redis}}}]
          ports: [{name: redis, containerPort: 6379}]
          readinessProbe: {exec: {command: [redis-cli, -e, ping]}, timeoutSeconds: 5}
          livenessProbe: {tcpSocket: {port: redis}}
          resources: {limits: {memory: 64Mi}}
          volumeMounts: [{name: config, mountPath: /etc/redis}, {name: data, mountPath: /data}]
      volumes: [{name: config, configMap: {name: redis}}, {name: data, emptyDir: {}}]
