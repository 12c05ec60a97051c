package auth

import (
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/micro-cloud-node/mcn/mcn/api"
	"github.com/micro-cloud-node/mcn/mcn/kinds"
)

var (
	readVerbs = []string{"get", "list", "watch"}

	everything = []rbacv1.PolicyRule{
		rule([]string{"*"}, "*", "*"),
		{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}},
	}
)

func rule(verbs []string, group string, resources ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{group}, Resources: resources}
}

// groupRules are in the program and not in the ledger, so no edit can lock the admins out.
var groupRules = sync.OnceValue(func() map[string][]rbacv1.PolicyRule {
	viewers := kindRules(readVerbs, func(k *kinds.Kind) bool { return !k.Sealed })
	return map[string][]rbacv1.PolicyRule{
		api.GroupAdmins: everything,
		api.GroupViewers: append(viewers,
			rule(readVerbs, "", "pods/log"),
			rule(readVerbs, "metrics.k8s.io", "nodes", "pods"),
			rbacv1.PolicyRule{Verbs: []string{"get", "head"}, NonResourceURLs: []string{"*"}}),
		groupAuthenticated: {
			rule([]string{"create"}, "authorization.k8s.io", "selfsubjectaccessreviews", "selfsubjectrulesreviews"),
			rule([]string{"create"}, "authentication.k8s.io", "selfsubjectreviews"),
			{Verbs: []string{"get"}, NonResourceURLs: []string{
				"/api", "/api/*", "/apis", "/apis/*", "/openapi", "/openapi/*", "/healthz", "/livez", "/readyz", "/version",
			}},
		},
	}
})

// kindRules grants verbs on the chosen kinds and their scale, and reading on their status, with a rule for each API group.
func kindRules(verbs []string, chosen func(*kinds.Kind) bool) []rbacv1.PolicyRule {
	var rules []rbacv1.PolicyRule
	position := map[string]int{}
	for _, kind := range kinds.All() {
		if !chosen(kind) {
			continue
		}
		at, seen := position[kind.GVK.Group]
		if !seen {
			at, position[kind.GVK.Group] = len(rules), len(rules)
			rules = append(rules, rule(verbs, kind.GVK.Group))
		}
		resources := append(rules[at].Resources, kind.Resource)
		if kind.Scale != nil {
			resources = append(resources, kind.Resource+"/scale")
		}
		if kind.HasStatus && len(verbs) == len(readVerbs) {
			resources = append(resources, kind.Resource+"/status")
		}
		rules[at].Resources = resources
	}
	return rules
}
