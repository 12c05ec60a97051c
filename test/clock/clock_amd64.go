package clock

import (
	"os"
	"syscall"
)

// intercept has the runtime read its clocks through a function that adds *shift to the wall clock's seconds.
func intercept(shift *byte)

func init() {
	file, err := os.Open(File)
	if err != nil {
		return
	}
	defer file.Close()
	shift, err := syscall.Mmap(int(file.Fd()), 0, 8, syscall.PROT_READ, syscall.MAP_SHARED)
	if err != nil {
		panic(err)
	}
	intercept(&shift[0])
}
