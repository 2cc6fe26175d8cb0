package vsphere

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/vmware/govmomi/vim25/methods"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// pageSize is what is asked for. vCenter may send less.
const pageSize = 1000

type reference = types.ManagedObjectReference

// object is a managed object's properties, as one query gave them.
type object struct{ types.ObjectContent }

// property returns the zero value for one that is unset.
func property[T any](o object, name string) (value T) {
	for _, p := range o.PropSet {
		if p.Name == name {
			value, _ = p.Val.(T)
		}
	}
	return value
}

// retrieve runs one query of the property collector, to its last page.
func (s *session) retrieve(ctx context.Context, spec types.PropertyFilterSpec) ([]object, error) {
	collector := s.client.ServiceContent.PropertyCollector
	page, err := get(ctx, s.vcenter, "RetrievePropertiesEx", func(ctx context.Context) (*types.RetrieveResult, error) {
		reply, err := methods.RetrievePropertiesEx(ctx, s.client, &types.RetrievePropertiesEx{
			This: collector, SpecSet: []types.PropertyFilterSpec{spec}, Options: types.RetrieveOptions{MaxObjects: pageSize},
		})
		if err != nil || reply == nil {
			return nil, cmp.Or(err, errNoReply)
		}
		return reply.Returnval, nil
	})
	var objects []object
	for err == nil && page != nil {
		if objects, err = appendPage(objects, page); err != nil || page.Token == "" {
			break
		}
		next := &types.ContinueRetrievePropertiesEx{This: collector, Token: page.Token}
		page, err = get(ctx, s.vcenter, "ContinueRetrievePropertiesEx", func(ctx context.Context) (*types.RetrieveResult, error) {
			reply, err := methods.ContinueRetrievePropertiesEx(ctx, s.client, next)
			if err != nil || reply == nil {
				return nil, cmp.Or(err, errNoReply)
			}
			return &reply.Returnval, nil
		})
	}
	return objects, err
}

// appendPage looks for the faults that come inside a successful reply.
func appendPage(objects []object, page *types.RetrieveResult) ([]object, error) {
	for _, content := range page.Objects {
		deleted := false
		for _, missing := range content.MissingSet {
			switch cause := missing.Fault.Fault.(type) {
			case *types.NotAuthenticated:
				return nil, classify(soap.WrapVimFault(cause))
			case *types.ManagedObjectNotFound:
				deleted = deleted || cause.Obj == content.Obj
			}
		}
		if !deleted {
			objects = append(objects, object{content})
		}
	}
	return objects, nil
}

type viewKey struct {
	container reference
	kind      string
}

// contents reads every object of a kind under a container. vCenter keeps a
// view up to date, so each is made once in a session.
func (s *session) contents(ctx context.Context, container reference, kind string, properties types.PropertySpec, onward ...types.BaseSelectionSpec) ([]object, error) {
	key := viewKey{container, kind}
	if _, made := s.views[key]; !made {
		manager := s.client.ServiceContent.ViewManager
		if manager == nil {
			return nil, errors.New("the server has no view manager")
		}
		reply, err := get(ctx, s.vcenter, "CreateContainerView", func(ctx context.Context) (*types.CreateContainerViewResponse, error) {
			return methods.CreateContainerView(ctx, s.client, &types.CreateContainerView{This: *manager, Container: container, Type: []string{kind}, Recursive: true})
		})
		if err != nil || reply == nil {
			return nil, cmp.Or(err, errNoReply)
		}
		s.views[key] = reply.Returnval
	}
	inView := &types.TraversalSpec{Type: "ContainerView", Path: "view", Skip: new(false), SelectSet: onward}
	return s.retrieve(ctx, types.PropertyFilterSpec{
		ObjectSet: []types.ObjectSpec{{Obj: s.views[key], Skip: new(true), SelectSet: []types.BaseSelectionSpec{inView}}},
		PropSet:   []types.PropertySpec{properties},
	})
}

// read reads the given objects, and leaves out those that no longer exist.
func (s *session) read(ctx context.Context, refs []reference, properties types.PropertySpec, onward ...types.BaseSelectionSpec) ([]object, error) {
	if len(refs) == 0 {
		return nil, nil
	}
	spec := types.PropertyFilterSpec{PropSet: []types.PropertySpec{properties}, ReportMissingObjectsInResults: new(true)}
	for _, ref := range distinct(refs) {
		spec.ObjectSet = append(spec.ObjectSet, types.ObjectSpec{Obj: ref, Skip: new(false), SelectSet: onward})
	}
	return s.retrieve(ctx, spec)
}

func distinct(refs []reference) []reference {
	return slices.Compact(slices.SortedFunc(slices.Values(refs), func(a, b reference) int { return strings.Compare(a.String(), b.String()) }))
}

// The query for objects and all their ancestors.
var (
	nameAndParent = types.PropertySpec{Type: "ManagedEntity", PathSet: []string{"name", "parent"}}
	upwards       = &types.TraversalSpec{
		SelectionSpec: types.SelectionSpec{Name: "upwards"}, Type: "ManagedEntity", Path: "parent", Skip: new(false),
		SelectSet: []types.BaseSelectionSpec{&types.SelectionSpec{Name: "upwards"}},
	}
)

// tree is the answer to that query.
type tree map[reference]object

func newTree(objects []object) tree {
	t := tree{}
	for _, o := range objects {
		t[o.Obj] = o
	}
	return t
}

// chain returns an object and then its ancestors, up to the root folder.
func (t tree) chain(ref reference) (chain []reference) {
	for ; ref.Value != "" && !slices.Contains(chain, ref); ref = property[reference](t[ref], "parent") {
		chain = append(chain, ref)
	}
	return chain
}
