// An HTTP service in Go with the knob of knob.c: `service PORT [BACKEND_PORT]`.
//
// Alone, the service runs `added` for each request, which works for KNOB_WORK_US and sleeps for KNOB_WAIT_US. With a
// backend, which is another instance, every twentieth request refreshes a cache from the backend under the cache's lock.
package main

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

type knobFile struct{ faster, visits uint64 }

var (
	knob           *knobFile
	workUs, waitUs float64
	sink           uint64
	cacheLock      sync.Mutex
	requests       int
	page           = make([]int, 100)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

//go:noinline
func added() {
	share := float64(100-atomic.LoadUint64(&knob.faster)) / 100
	x := uint64(1)
	for left := int(workUs * share * 800); left > 0; left-- {
		x = x*x + 1
	}
	atomic.StoreUint64(&sink, x)
	// Go's own timers are too coarse to be halved.
	if wait := syscall.NsecToTimespec(int64(waitUs * share * float64(time.Microsecond))); waitUs > 0 {
		syscall.Nanosleep(&wait, nil)
	}
}

//go:noinline
func counted() {}

//go:noinline
func refresh(backend string) {
	answer := must(http.Get("http://127.0.0.1:" + backend))
	must(io.Copy(io.Discard, answer.Body))
	answer.Body.Close()
}

func serve(out http.ResponseWriter, _ *http.Request) {
	if len(os.Args) > 2 {
		cacheLock.Lock()
		if requests++; requests%20 == 0 {
			refresh(os.Args[2])
		}
		cacheLock.Unlock()
	} else {
		added()
	}
	out.Write(must(json.Marshal(page)))
	if os.Getenv("KNOB_COUNTS") != "" {
		counted()
		atomic.AddUint64(&knob.visits, 1)
	}
}

func main() {
	file := must(os.OpenFile(os.Getenv("KNOB_FILE"), os.O_RDWR, 0))
	words := must(syscall.Mmap(int(file.Fd()), 0, 16, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED))
	knob = (*knobFile)(unsafe.Pointer(&words[0]))
	workUs, _ = strconv.ParseFloat(os.Getenv("KNOB_WORK_US"), 64)
	waitUs, _ = strconv.ParseFloat(os.Getenv("KNOB_WAIT_US"), 64)
	panic(http.ListenAndServe("127.0.0.1:"+os.Args[1], http.HandlerFunc(serve)))
}
