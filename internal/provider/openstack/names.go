package openstack

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/slice"
)

// What is stored in the cloud and on Services. All of it is frozen.
const (
	namePrefix     = "kube_service_"
	markPrefix     = "hawser-cluster-"
	groupPrefix    = "lb-sg-"
	floatingPrefix = "Floating IP for Kubernetes external service "
	keptMark       = "kept"

	// noteFresh says that Hawser was the first to serve the Service, so that an
	// unmarked balancer with its name is some other cluster's.
	noteFresh = "fresh"
	// noteBalancer and noteGuest precede the ID of a balancer that the Service
	// has used, and of one that it has used but does not own.
	noteBalancer = "balancer/"
	noteGuest    = "guest/"
	// noteAffinity says that session persistence is ours to take off again.
	noteAffinity = "affinity"

	longestName = 255
)

// identity is how one Service's resources are named and told from others'.
type identity struct {
	cluster, mark string
	// key is namespace/name, and uid and legacyName are empty for a Service that is gone.
	key, uid, legacyName string
}

func cut(name string) string { return strings.ToValidUTF8(name[:min(len(name), longestName)], "") }

// name is that of the Service's balancer, and its tag on any that it uses.
func (id identity) name() string { return cut(namePrefix + id.cluster + id.suffix()) }

func (id identity) suffix() string { return "_" + strings.Replace(id.key, "/", "_", 1) }

func (id identity) childName(kind string, index int) string {
	return cut(fmt.Sprintf("%s_%d_%s", kind, index, id.name()))
}

func (id identity) description() string {
	return cut("Kubernetes external service " + id.key + " from cluster " + id.cluster)
}

func (id identity) groupName() string {
	return cut(groupPrefix + id.uid + "-" + strings.Replace(id.key, "/", "-", 1))
}

func (id identity) groupDescription() string {
	return withMark("Security Group for "+id.key+" Service LoadBalancer in cluster "+id.cluster, id.mark)
}

// floatingDescription leaves the cluster's mark off an address that is to outlive it.
func (id identity) floatingDescription(keep bool) string {
	mark := id.mark
	if keep {
		mark = keptMark
	}
	return withMark(floatingPrefix+id.key+" from cluster "+id.cluster, mark)
}

// withMark puts a mark in a description, because Neutron takes no tags in a create.
func withMark(description, mark string) string {
	mark = " (" + mark + ")"
	return strings.ToValidUTF8(description[:min(len(description), longestName-len(mark))], "") + mark
}

var (
	markPattern     = regexp.MustCompile(` \((` + keptMark + `|` + markPrefix + `[^()]+)\)$`)
	floatingPattern = regexp.MustCompile(`^` + floatingPrefix + `(\S+/\S+) from cluster (.*)$`)
	balancerPattern = regexp.MustCompile(`^` + namePrefix + `(.*)_([^_]+)_([^_]+)$`)
	poolPattern     = regexp.MustCompile(`^pool_\d+_(.+)$`)
)

// splitMark undoes withMark.
func splitMark(text string) (description, mark string) {
	if match := markPattern.FindStringSubmatch(text); match != nil {
		return strings.TrimSuffix(text, match[0]), match[1]
	}
	return text, ""
}

// parseName undoes identity.name. Namespaces and Services have no "_" in their names.
func parseName(name string) (cluster, key string) {
	if match := balancerPattern.FindStringSubmatch(name); match != nil {
		return match[1], match[2] + "/" + match[3]
	}
	return "", ""
}

func isServiceTag(tag string) bool { return strings.HasPrefix(tag, namePrefix) }

// foreignMark returns another cluster's mark among tags, or "".
func (id identity) foreignMark(tags []string) string {
	if found := slice.Find(tags, func(tag string) bool { return strings.HasPrefix(tag, markPrefix) }); found != nil && !slices.Contains(tags, id.mark) {
		return *found
	}
	return ""
}

// foreign reports whether another cluster has marked the balancer.
func (id identity) foreign(lb *balancer) bool { return id.foreignMark(lb.Tags) != "" }

// namedElsewhere reports whether a controller made the balancer under another --cluster-name.
func (id identity) namedElsewhere(lb *balancer) bool {
	return isServiceTag(lb.Name) && !strings.HasPrefix(lb.Name, cut(namePrefix+id.cluster+"_"))
}

// madeByHand reports whether a balancer is one that a controller must never delete.
func (id identity) madeByHand(lb *balancer) bool {
	return !isServiceTag(lb.Name) && (id.legacyName == "" || lb.Name != id.legacyName)
}

// means reports whether a name or tag on lb stands for the Service. On a
// balancer that may be this cluster's, it may date from an earlier --cluster-name.
func (id identity) means(lb *balancer, name string) bool {
	return name == id.name() || !id.madeByHand(lb) && !id.foreign(lb) && isServiceTag(name) && strings.HasSuffix(name, id.suffix())
}

func (id identity) owns(lb *balancer) bool {
	return !id.madeByHand(lb) && !id.foreign(lb) && (id.means(lb, lb.Name) || lb.Name == id.legacyName)
}

func (id identity) tagged(lb *balancer, tags []string) bool {
	return slices.ContainsFunc(tags, func(tag string) bool { return id.means(lb, tag) })
}

// sharers returns the tags of the other Services on lb.
func (id identity) sharers(lb *balancer) []string {
	return slice.Filter(lb.Tags, func(tag string) bool { return isServiceTag(tag) && !id.means(lb, tag) })
}

// mayOwnPart reports whether a listener or pool with these tags can be this
// cluster's. On a namesake cluster's balancer only the mark shows that.
func (id identity) mayOwnPart(lb *balancer, tags []string) bool {
	return slices.Contains(tags, id.mark) || id.foreignMark(tags) == "" && (!id.foreign(lb) || id.namedElsewhere(lb))
}

// ownsListener goes by upstream's rule. Upstream writes "" for an empty list of tags.
func (id identity) ownsListener(lb *balancer, l listener) bool {
	return id.mayOwnPart(lb, l.Tags) && (id.tagged(lb, l.Tags) || len(nonEmpty(l.Tags)) == 0 && id.owns(lb))
}

// ownsLoosePool judges a pool that no listener uses, whose name is all that is left to go by.
func (id identity) ownsLoosePool(lb *balancer, p pool) bool {
	match := poolPattern.FindStringSubmatch(p.Name)
	if match == nil || !id.mayOwnPart(lb, p.Tags) {
		return false
	}
	return id.means(lb, match[1]) || len(p.Name) == longestName && strings.HasPrefix(id.name(), match[1])
}

// withTags returns tags with the Service's own in today's spelling, and the cluster's mark if asked.
func (id identity) withTags(lb *balancer, tags []string, marked bool) []string {
	tags = append(id.withoutTag(lb, tags), id.name())
	if marked {
		tags = append(tags, id.mark)
	}
	return sorted(tags)
}

func (id identity) withoutTag(lb *balancer, tags []string) []string {
	return slice.Filter(nonEmpty(tags), func(tag string) bool { return !id.means(lb, tag) })
}
