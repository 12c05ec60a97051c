// Package peers is a benchmark that gives MCN, Docker Swarm and Kubernetes the same work on test hosts, and compares them.
package peers
