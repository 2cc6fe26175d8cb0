package openstack

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/plan"
	"github.com/hawser/hawser/internal/slice"
)

// search finds the balancers that one Service uses or has used.
type search struct {
	*client
	identity
	cloud.Request
	// taggable is false for an Octavia too old for tags, where a name is all there is.
	taggable bool
}

// find returns the balancer to serve from, or nil, and any that the Service should leave.
func (s search) find(ctx context.Context, pinnedID string) (current *balancer, former []*balancer, err error) {
	var found []*balancer
	if current, err = s.byID(ctx, pinnedID); err != nil {
		return nil, nil, err
	}
	if s.Intent == cloud.Ensure {
		if err := s.checkPinned(pinnedID, current); err != nil {
			return nil, nil, err
		}
	}
	if current != nil && s.mayUse(current) && !s.copiedFrom(current) {
		found = append(found, current)
	}
	if len(found) == 0 || s.Intent == cloud.Remove {
		named, err := s.byName(ctx, len(found) > 0)
		if err != nil {
			return nil, nil, err
		}
		found = append(found, slice.Filter(named, func(lb *balancer) bool { return lb.ID != pinnedID })...)
	}
	if current = nil; len(found) > 0 {
		current, former = found[0], found[1:]
	}
	for _, id := range s.Notes.Under(noteBalancer) {
		if id == pinnedID || slices.ContainsFunc(found, func(lb *balancer) bool { return lb.ID == id }) {
			continue
		}
		lb, err := s.byID(ctx, id)
		if err != nil {
			return nil, nil, err
		}
		if lb != nil && s.mayUse(lb) {
			former = append(former, lb)
		}
	}
	return current, former, nil
}

// mayUse is false for another cluster's balancer, unless the Service became its
// guest before that cluster marked it, and so has parts there to serve or remove.
func (s search) mayUse(lb *balancer) bool {
	return !s.foreign(lb) || lb.Name != s.name() && s.tagged(lb, lb.Tags) && (s.namedElsewhere(lb) || s.Notes.Has(noteGuest+lb.ID))
}

func (s search) byID(ctx context.Context, id string) (*balancer, error) {
	if !uuidPattern.MatchString(id) {
		return nil, nil
	}
	lb, err := s.balancers().get(ctx, id)
	if err != nil || lb.Status == statusDeleted {
		return nil, fault.Ignore(err, fault.Gone)
	}
	return &lb, nil
}

// checkPinned lets a balancer that was once the Service's own be rebuilt, but
// not one that the Service was told to share.
func (s search) checkPinned(id string, lb *balancer) error {
	switch {
	case lb != nil && s.foreign(lb):
		return fault.Invalidf("annotation %s: load balancer %s is another cluster's; remove the annotation, or, to move the balancer here, its tag %s",
			idAnnotation, id, s.foreignMark(lb.Tags))
	case lb != nil && s.copiedFrom(lb):
		return fault.Invalidf("this new Service was copied from one that has load balancer %s, and may still use it; remove the annotation %s to take that balancer, or remove it, %s and any finalizer in one edit to get a new one",
			id, addressAnnotation, idAnnotation)
	case lb == nil && id != "" && (!published(s.Service).IsValid() || s.Notes.Has(noteGuest+id)):
		return fault.Invalidf("annotation %s: there is no load balancer %s; correct it, or remove it to get a new one", idAnnotation, id)
	}
	return nil
}

// copiedFrom reports whether lb serves a namesake elsewhere, whose annotations
// the Service has. A copy may have its finalizer too, but never its status.
func (s search) copiedFrom(lb *balancer) bool {
	unserved := s.Service.Spec.Type == v1.ServiceTypeLoadBalancer && len(s.Service.Status.LoadBalancer.Ingress) == 0 && !s.Notes.Has(noteBalancer+lb.ID)
	return unserved && published(s.Service).IsValid() && (s.owns(lb) || s.tagged(lb, lb.Tags)) && !slices.Contains(lb.Tags, s.mark)
}

// byName returns those that are provably the Service's, oldest first. Names are
// not unique, least of all where clusters share the default one.
func (s search) byName(ctx context.Context, pinned bool) ([]*balancer, error) {
	named, err := s.called(ctx, s.name())
	if err != nil {
		return nil, err
	}
	marked := slice.Filter(named, func(lb *balancer) bool { return slices.Contains(lb.Tags, s.mark) })
	inherited := !s.New && !s.Notes.Has(noteFresh)
	if len(marked) > 0 || pinned || s.taggable && !inherited {
		return marked, nil
	}
	unmarked, err := s.atPublishedAddress(ctx, named)
	switch {
	case err != nil:
		return nil, err
	case len(unmarked) > 1:
		return nil, fault.Invalidf("several load balancers are named %s (%s); put the ID of this Service's in the annotation %s",
			s.name(), plan.List(slice.Map(unmarked, func(lb *balancer) string { return lb.ID })), idAnnotation)
	case len(unmarked) == 0 && inherited:
		return s.called(ctx, s.legacyName)
	}
	return unmarked, nil
}

func (s search) called(ctx context.Context, name string) ([]*balancer, error) {
	all, err := s.balancers().list(ctx, s.inProject("name", name))
	var live []*balancer
	for i, lb := range all {
		leaving := lb.Status == statusDeleted || lb.Status == statusDeleting && s.Intent != cloud.Remove
		if lb.Name == name && !leaving && !s.foreign(&lb) {
			live = append(live, &all[i])
		}
	}
	slices.SortStableFunc(live, func(a, b *balancer) int { return strings.Compare(a.Created, b.Created) })
	return live, err
}

// atPublishedAddress drops the candidates that the Service's status contradicts.
func (s search) atPublishedAddress(ctx context.Context, candidates []*balancer) ([]*balancer, error) {
	address := published(s.Service)
	if !address.IsValid() {
		return candidates, nil
	}
	var agreed []*balancer
	for _, lb := range candidates {
		attached, err := s.listFloating(ctx, "port_id", lb.PortID)
		if err != nil {
			return nil, err
		}
		if lb.Address == address || slices.ContainsFunc(attached, func(f floatingIP) bool { return f.Address == address }) {
			agreed = append(agreed, lb)
		}
	}
	if len(agreed) == 0 && len(candidates) > 0 && s.Intent == cloud.Ensure {
		return nil, fault.Invalidf("load balancer %s has the Service's name but not its address %s, so it may be another cluster's; if it is this Service's, put that ID in the annotation %s",
			candidates[0].ID, address, idAnnotation)
	}
	return agreed, nil
}
