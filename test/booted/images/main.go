// Command images saves the two stock images as .tools/web.tar and .tools/busybox.tar, for the checks under real systemd.
package main

import (
	"log"

	"github.com/micro-cloud-node/mcn/test/image"
)

func main() {
	for file, build := range map[string]func() (*image.Image, error){".tools/web.tar": image.Web, ".tools/busybox.tar": image.Busybox} {
		built, err := build()
		if err == nil {
			err = built.Save(file)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}
