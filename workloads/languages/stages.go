// Two goroutines in lockstep. Only slowStage is worth speeding up; most of its time is in the standard library.
package main

import (
	"bufio"
	"crypto/md5"
	"fmt"
	"os"
)

var block = make([]byte, 1<<20)

//go:noinline
func slowStage() byte {
	sum := byte(0)
	for i := 0; i < 4; i++ {
		sum += md5.Sum(block)[0]
	}
	return sum
}

//go:noinline
func fastStage() byte {
	return md5.Sum(block)[0] + 1
}

//go:noinline
func roundDone(a, b byte) {
	if a != 4*(b-1) {
		panic("the stages disagree")
	}
}

func main() {
	begin, end := make(chan bool), make(chan byte)
	go func() {
		for range begin {
			end <- fastStage()
		}
	}()
	go func() {
		for {
			begin <- true
			roundDone(slowStage(), <-end)
		}
	}()
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
	}
}
