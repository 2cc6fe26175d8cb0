package gce

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/slice"
)

const (
	providerScheme = "gce://"
	// namesPerFilter keeps a URL short.
	namesPerFilter = 50
	// instancesPerPage is the most that GCE sends.
	instancesPerPage = 500
	// instanceFields leaves out metadata and disks, which are most of an instance's size.
	instanceFields = "nextPageToken,unreachables,items/*/warning," +
		"items/*/instances(id,name,hostname,selfLink,zone,status,machineType,canIpForward,tags,networkInterfaces)"
)

// instances reads machines. An instance's ID is "project/zone/name".
type instances struct {
	*client
	config       *config
	multiProject bool
	// listed is how many instances the last list of the project's region held.
	listed atomic.Int64
}

// ID implements cloud.Instances.
func (s *instances) ID(providerID string) (string, bool) {
	rest, ok := strings.CutPrefix(providerID, providerScheme)
	if !ok {
		return "", false
	}
	parts := strings.Split(rest, "/")
	if len(parts) != 3 || slices.Contains(parts, "") {
		return "", true
	}
	project, zone, name := parts[0], parts[1], instanceName(parts[2])
	if regionOf(zone) != s.region {
		return "", false
	}
	if !validName.MatchString(name) {
		return "", true
	}
	if project == s.projectNumber {
		project = s.project
	}
	return project + "/" + zone + "/" + name, true
}

// instanceName drops the domain of a fully qualified Node name.
func instanceName(nodeName string) string {
	name, _, _ := strings.Cut(strings.ToLower(nodeName), ".")
	return name
}

// List implements cloud.Instances.
func (s *instances) List(ctx context.Context) ([]*cloud.Instance, error) {
	if s.config.instancePrefix != "" {
		return s.search(ctx, s.project, like("name", literal(s.config.instancePrefix)+".*"))
	}
	return s.listRegion(ctx, s.project)
}

// Find implements cloud.Finder. Unlike List, it pays no heed to node-instance-prefix.
func (s *instances) Find(ctx context.Context, nodes []*v1.Node) ([]*cloud.Instance, error) {
	names := slice.Map(nodes, func(node *v1.Node) string { return instanceName(node.Name) })
	return s.named(ctx, s.project, names)
}

// Get implements cloud.Instances.
func (s *instances) Get(ctx context.Context, ids []string) ([]*cloud.Instance, error) {
	projectOf := func(id string) string {
		if project, _, _ := strings.Cut(id, "/"); s.multiProject {
			return project
		}
		return s.project
	}
	var all []*cloud.Instance
	for project, ids := range slice.Group(ids, projectOf) {
		found, err := s.getIn(ctx, project, ids)
		if err != nil && project == s.project {
			return nil, err
		}
		for _, id := range ids {
			if instance := answer(id, project, found, err); instance != nil {
				all = append(all, instance)
			}
		}
	}
	return all, nil
}

// answer says what a search of one project shows about id. Trouble with another
// project hides its own Nodes and no others.
func answer(id, searched string, found map[string]*cloud.Instance, err error) *cloud.Instance {
	named, rest, _ := strings.Cut(id, "/")
	instance := found[searched+"/"+rest]
	switch {
	case err != nil:
		return &cloud.Instance{ID: id, State: cloud.Unknown, NotReady: err.Error()}
	case named == searched:
		return instance
	case instance == nil:
		return &cloud.Instance{ID: id, State: cloud.Unknown,
			NotReady: fmt.Sprintf("it is not in project %s, and project %s is searched only with --enable-multi-project", searched, named)}
	default:
		alias := *instance
		alias.ID = id
		return &alias
	}
}

func (s *instances) getIn(ctx context.Context, project string, ids []string) (map[string]*cloud.Instance, error) {
	found := map[string]*cloud.Instance{}
	if len(ids) == 1 {
		zone, name := nameOf(ids[0][:strings.LastIndex(ids[0], "/")]), nameOf(ids[0])
		raw, err := find(ctx, s.client, "instances.get", s.compute.Instances.Get(project, zone, name))
		if err != nil {
			return nil, fmt.Errorf("reading instance %s: %w", ids[0], err)
		}
		if raw != nil {
			found[project+"/"+zone+"/"+name] = s.convert(project, zone, raw)
		}
		return found, nil
	}
	listed, err := s.named(ctx, project, slice.Map(ids, nameOf))
	for _, instance := range listed {
		found[instance.ID] = instance
	}
	return found, err
}

func (s *instances) listRegion(ctx context.Context, project string) ([]*cloud.Instance, error) {
	found, err := s.search(ctx, project, s.regionFilter())
	if err == nil && project == s.project {
		s.listed.Store(int64(len(found)))
	}
	return found, err
}

// named asks for the names in batches or for the whole region, whichever takes fewer calls.
func (s *instances) named(ctx context.Context, project string, names []string) (all []*cloud.Instance, _ error) {
	if pages := 1 + int(s.listed.Load())/instancesPerPage; len(names) > pages*namesPerFilter {
		return s.listRegion(ctx, project)
	}
	for batch := range slices.Chunk(names, namesPerFilter) {
		found, err := s.search(ctx, project, like("name", anyOf(batch)))
		if err != nil {
			return nil, err
		}
		all = append(all, found...)
	}
	return all, nil
}

// search lists instances in every zone of the region at once.
func (s *instances) search(ctx context.Context, project, filter string) ([]*cloud.Instance, error) {
	zones := scopes{region: s.region}
	call := s.compute.Instances.AggregatedList(project).Filter(filter).Fields(instanceFields)
	found, err := list(ctx, s.client, "instances.aggregatedList", call, func(page *compute.InstanceAggregatedList) (items []*cloud.Instance, next string) {
		zones.unreachable(page.Unreachables...)
		for scope, scoped := range page.Items {
			if scoped.Warning != nil && scoped.Warning.Code == "UNREACHABLE" {
				zones.unreachable(scope)
			}
			for _, raw := range scoped.Instances {
				if raw != nil && zones.covers(scope) {
					items = append(items, s.convert(project, nameOf(scope), raw))
				}
			}
		}
		return items, page.NextPageToken
	})
	if err := zones.complete("the instances of project "+project, err); err != nil {
		return nil, err
	}
	slices.SortFunc(found, func(a, b *cloud.Instance) int { return cmp.Compare(a.ID, b.ID) })
	return found, nil
}

// present drops the nulls of a list in a reply.
func present[T any](items []*T) []*T {
	return slice.Filter(items, func(item *T) bool { return item != nil })
}
