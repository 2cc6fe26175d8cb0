package kube

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
)

// NodeWriter carries a Node from one step to the next, so that each write is
// guarded by the version that the one before it returned.
type NodeWriter struct {
	Client kubernetes.Interface
	Node   *v1.Node
}
