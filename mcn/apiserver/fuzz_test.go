package apiserver

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
)

// FuzzRequests requires that no request is blamed on the server, and that a viewer neither writes nor sees a Secret.
func FuzzRequests(f *testing.F) {
	f.Add("GET", "/api/v1/namespaces/default/secrets/s", "", "", "")
	f.Add("GET", "/api/v1/pods", "limit=1&continue=eyJhZnRlciI6ImEifQ&fieldSelector=spec.nodeName%3D", "", "")
	f.Add("POST", deployments, "fieldValidation=Strict", "application/yaml", webDeployment)
	f.Add("PATCH", deployments+"/web", "fieldManager=a&force=true", "application/apply-patch+yaml", webDeployment)
	f.Add("PATCH", deployments+"/web/scale", "", "application/json-patch+json", `[{"op":"test","path":"/spec","value":null}]`)
	f.Add("PATCH", deployments+"/web", "", "application/strategic-merge-patch+json", `{"spec":{"template":{"spec":{"$setElementOrder/containers":[{"name":"web"}],"containers":[{"name":"web","$patch":"delete"}]}}}}`)
	f.Add("DELETE", configMaps, "gracePeriodSeconds=1", "", "{}")
	fix := unstarted(f)
	fix.server.config.Usage = fixedUsage{}
	fix.start().expect(201, "POST "+deployments, webDeployment, yamlType)
	fix.expect(201, "POST /api/v1/namespaces/default/secrets", `{"metadata":{"name":"s"},"data":{"k":"aGlkZGVu"}}`)
	fix.server.stop() // so that watches end at once
	before := fix.revision()
	f.Fuzz(func(t *testing.T, method, path, query, contentType, body string) {
		for role, query := range map[string]string{"view": query, "admin": "dryRun=All&" + query} {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", strings.NewReader(body))
			r.Method, r.URL = method, &url.URL{Path: path, RawQuery: query}
			r.Header = http.Header{"Authorization": {"Bearer mcn." + role + ".secret"}, "Content-Type": {contentType}}
			fix.server.ServeHTTP(w, r)
			if w.Code == 500 || fix.revision() != before || (role == "view" && strings.Contains(w.Body.String(), "aGlkZGVu")) {
				t.Fatalf("as %s: %d %s", role, w.Code, w.Body)
			}
		}
	})
}
