package service

import (
	"context"
	"errors"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/kube"
)

// ReadyCondition says that the cloud matches the Service, or why not.
const ReadyCondition = "hawser.dev/Ready"

const longestMessage = 4096

// update writes through services/status, the only way that upstream's roles allow.
func (j *job) update(ctx context.Context, edit func(*v1.Service)) (err error) {
	if j.vanished {
		return nil
	}
	j.svc, err = kube.Update(ctx, j.Client.CoreV1().Services(j.svc.Namespace).Patch, j.svc, edit, "status")
	if j.state, _ = readState(j.svc); j.state.holds(j.Name) {
		j.held = true
	}
	return err
}

func (j *job) publish(svc *v1.Service, outcome cloud.Outcome) {
	for key, value := range outcome.Annotations {
		if value == "" {
			delete(svc.Annotations, key)
		} else {
			metav1.SetMetaDataAnnotation(&svc.ObjectMeta, key, value)
		}
	}
	if len(outcome.Ingress) == 0 {
		return
	}
	svc.Status.LoadBalancer.Ingress = nil
	for _, ingress := range outcome.Ingress {
		if ingress.IP != "" && ingress.IPMode == nil {
			ingress.IPMode = new(v1.LoadBalancerIPModeVIP) // As the API server would.
		}
		svc.Status.LoadBalancer.Ingress = append(svc.Status.LoadBalancer.Ingress, ingress)
	}
	editState(svc, func(s *state) { s.Serving = j.Name })
}

func readyCondition(svc *v1.Service) *metav1.Condition {
	return meta.FindStatusCondition(svc.Status.Conditions, ReadyCondition)
}

// looksServed reports whether the last controller, ours or upstream's, finished.
func looksServed(svc *v1.Service) bool {
	ready := readyCondition(svc)
	return len(svc.Status.LoadBalancer.Ingress) > 0 && (ready == nil || ready.Status == metav1.ConditionTrue)
}

func setCondition(svc *v1.Service, kind string, status metav1.ConditionStatus, reason, message string) {
	message = strings.ToValidUTF8(message[:min(len(message), longestMessage)], "")
	meta.SetStatusCondition(&svc.Status.Conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: message, ObservedGeneration: svc.Generation,
	})
}

func setReady(svc *v1.Service) {
	setCondition(svc, ReadyCondition, metav1.ConditionTrue, "Ready", "The load balancer matches the Service")
	meta.RemoveStatusCondition(&svc.Status.Conditions, v1.LoadBalancerPortsError)
}

func removeConditions(svc *v1.Service) {
	if meta.RemoveStatusCondition(&svc.Status.Conditions, ReadyCondition) {
		meta.RemoveStatusCondition(&svc.Status.Conditions, v1.LoadBalancerPortsError)
	}
}

func (j *job) reportPaused(ctx context.Context) error {
	return j.update(ctx, func(svc *v1.Service) {
		setCondition(svc, ReadyCondition, metav1.ConditionFalse, "Paused",
			"Nothing is written to the cloud, even on deletion, until the annotation "+cloud.PausedAnnotation+" is removed or set to false")
	})
}

// reportFailure puts the cause where the operator will look. A failed check of
// a balancer that was right, or a passing conflict, does not make it not Ready.
func (j *job) reportFailure(ctx context.Context, err error) {
	reason, message := describe(err)
	if !j.passing(err) {
		if j.task == remove {
			j.Events.Warning(j.svc, "DeleteLoadBalancerFailed", "Error deleting load balancer: "+message)
		} else {
			j.Events.Warning(j.svc, "SyncLoadBalancerFailed", "Error syncing load balancer: "+message)
		}
	}
	moving := j.task != ensure && len(j.state.Clouds) > 1
	if moving || j.passing(err) && !fault.Is(err, fault.NotReady) || j.changedAt.IsZero() && !j.stuck {
		return
	}
	patchErr := j.update(ctx, func(svc *v1.Service) {
		setCondition(svc, ReadyCondition, metav1.ConditionFalse, reason, message)
		if errors.Is(err, cloud.ErrMixedProtocols) {
			setCondition(svc, v1.LoadBalancerPortsError, metav1.ConditionTrue, v1.LoadBalancerPortsErrorReason, message)
		}
	})
	if patchErr := fault.Ignore(patchErr, fault.Conflict, fault.Gone); patchErr != nil {
		klog.FromContext(ctx).Error(patchErr, "Cannot write the Service's condition")
	}
}

// describe gives a failure's condition reason, and its message with the cure.
func describe(err error) (reason, message string) {
	message = strings.ReplaceAll(err.Error(), "\n", "; ")
	switch class := fault.ClassOf(err); {
	case errors.Is(err, cloud.ErrReplace):
		return cloud.ReasonReplacementNeeded, message
	case class == fault.Invalid:
		return "InvalidConfiguration", message
	case class == fault.Quota:
		return "QuotaExceeded", message + "; raise that quota or free some of it"
	case class == fault.Denied:
		return "PermissionDenied", message + "; check the controller's credentials and permissions"
	case class == fault.Throttled:
		return "Throttled", message + "; retrying more slowly"
	case class == fault.NotReady:
		return "InProgress", message
	default:
		return "CloudError", message + "; retrying"
	}
}
