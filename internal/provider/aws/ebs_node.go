package aws

import (
	"io/fs"
	"path"
	"regexp"
	"strings"
)

var nvmeNamespace = regexp.MustCompile(`^nvme[0-9]+n[0-9]+$`)

// ebsDevice finds an NVMe disk by its serial number, which is the volume's ID,
// and a Xen disk by the name it was attached under. It trusts no link in /dev,
// as udev can leave one pointing at another volume.
func ebsDevice(block fs.FS, id, attachedAs string) string {
	xen := path.Base(attachedAs)
	if letters, ok := strings.CutPrefix(xen, "sd"); ok {
		xen = "xvd" + letters
	}
	// An unreadable entry is a disk that is coming or going.
	entries, _ := fs.ReadDir(block, ".")
	for _, entry := range entries {
		name := entry.Name()
		if name == xen && strings.HasPrefix(name, "xvd") {
			return name
		}
		if nvmeNamespace.MatchString(name) {
			if serial, _ := fs.ReadFile(block, name+"/device/serial"); strings.TrimSpace(string(serial)) == strings.Replace(id, "-", "", 1) {
				return name
			}
		}
	}
	return ""
}
