package kube

import (
	"context"
	"encoding/json"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"

	"github.com/hawser/hawser/internal/fault"
)

// Timeout is the deadline of each call to the API server.
const Timeout = time.Minute

// Patcher is the Patch method of a typed client.
type Patcher[T any] func(ctx context.Context, name string, kind types.PatchType, data []byte, opts metav1.PatchOptions, subresources ...string) (T, error)

// Object is a Kubernetes object of type T.
type Object[T any] interface {
	metav1.Object
	DeepCopy() T
}

// Update applies edit to a copy of obj and sends the difference, if there is
// one. It fails as a Conflict if the object has changed since obj was read.
func Update[T Object[T]](ctx context.Context, patch Patcher[T], obj T, edit func(T), subresources ...string) (T, error) {
	edited := obj.DeepCopy()
	if edit(edited); equality.Semantic.DeepEqual(obj, edited) {
		return obj, nil
	}
	// A version in the patch is the API server's precondition.
	base := obj.DeepCopy()
	base.SetResourceVersion("")
	diff, err := mergePatch(base, edited)
	if err != nil {
		return obj, err
	}
	return send(ctx, patch, obj, types.MergePatchType, diff, subresources...)
}

func mergePatch(from, to metav1.Object) ([]byte, error) {
	before, err := json.Marshal(from)
	if err != nil {
		return nil, err
	}
	after, err := json.Marshal(to)
	if err != nil {
		return nil, err
	}
	return jsonpatch.CreateMergePatch(before, after)
}

func send[T metav1.Object](ctx context.Context, patch Patcher[T], obj T, kind types.PatchType, data []byte, subresources ...string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	patched, err := patch(ctx, obj.GetName(), kind, data, metav1.PatchOptions{}, subresources...)
	if err != nil {
		return obj, Classify(err)
	}
	patched.SetManagedFields(nil)
	return patched, nil
}

// EditNode is Update for a Node's metadata and spec.
func EditNode(ctx context.Context, client kubernetes.Interface, node *v1.Node, edit func(*v1.Node)) (*v1.Node, error) {
	// Comparing the status too would double the cost of each patch.
	head := &v1.Node{ObjectMeta: node.ObjectMeta, Spec: node.Spec}
	edited, err := Update(ctx, client.CoreV1().Nodes().Patch, head, edit)
	if edited == head {
		return node, err
	}
	trimNode(edited)
	return edited, err
}

// DeleteNode fails as a Conflict if the Node has changed since it was read, as
// by turning Ready or registering anew.
func DeleteNode(ctx context.Context, client kubernetes.Interface, node *v1.Node) error {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	same := &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion}
	return Classify(client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{Preconditions: same}))
}

// statusPatch is guarded by UID alone, so a kubelet's heartbeat is no conflict.
type statusPatch struct {
	Metadata struct {
		UID types.UID `json:"uid"`
	} `json:"metadata"`
	Status struct {
		Addresses  []v1.NodeAddress   `json:"addresses,omitempty"`
		Conditions []v1.NodeCondition `json:"conditions,omitempty"`
	} `json:"status"`
}

func (p statusPatch) send(ctx context.Context, client kubernetes.Interface, node *v1.Node, kind types.PatchType) (*v1.Node, error) {
	p.Metadata.UID = node.UID
	data, err := json.Marshal(p)
	if err != nil {
		return node, err
	}
	patched, err := send(ctx, client.CoreV1().Nodes().Patch, node, kind, data, "status")
	if err == nil {
		trimNode(patched)
	}
	return patched, err
}

// SetAddresses replaces a Node's addresses.
func SetAddresses(ctx context.Context, client kubernetes.Interface, node *v1.Node, addresses []v1.NodeAddress) (*v1.Node, error) {
	var p statusPatch
	p.Status.Addresses = addresses
	// A strategic merge would fold together the addresses of one type.
	return p.send(ctx, client, node, types.MergePatchType)
}

// SetCondition sets one of a Node's conditions, and stamps its times.
func SetCondition(ctx context.Context, client kubernetes.Interface, node *v1.Node, condition v1.NodeCondition) (*v1.Node, error) {
	condition.LastHeartbeatTime, condition.LastTransitionTime = metav1.Now(), metav1.Now()
	if old := Condition(node, condition.Type); old.Status == condition.Status {
		condition.LastTransitionTime = old.LastTransitionTime
	}
	var p statusPatch
	p.Status.Conditions = []v1.NodeCondition{condition}
	return p.send(ctx, client, node, types.StrategicMergePatchType)
}

// Newer reports whether a is a later version of the same object than b.
func Newer(a, b metav1.Object) bool {
	order, err := resourceversion.CompareResourceVersion(a.GetResourceVersion(), b.GetResourceVersion())
	return err == nil && order > 0 && a.GetUID() == b.GetUID()
}

// Classify gives an API server's error its class.
func Classify(err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return fault.Wrap(fault.Gone, err)
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return fault.Wrap(fault.Conflict, err)
	case apierrors.IsForbidden(err):
		return fault.Wrap(fault.Denied, err)
	case apierrors.IsTooManyRequests(err):
		return fault.Wrap(fault.Throttled, err)
	default:
		return err
	}
}
