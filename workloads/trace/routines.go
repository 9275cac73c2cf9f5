// For each line of input, runs that many goroutines which grow their stacks, yield, panic and recover.
package main

import (
	"bufio"
	"fmt"
	"os"
	"runtime"
	"strconv"
)

//go:noinline
func descend(depth int) int {
	var padding [64]int
	padding[depth%64] = depth
	if depth == 0 {
		runtime.Gosched()
		return 0
	}
	return descend(depth-1) + padding[depth%64]
}

//go:noinline
func fail() {
	panic("expected")
}

//go:noinline
func job() (result int) {
	defer func() { _ = recover() }()
	result = descend(99)
	fail()
	return 0
}

func main() {
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		jobs, _ := strconv.Atoi(input.Text())
		results, sum := make(chan int), 0
		for index := 0; index < jobs; index++ {
			go func() { results <- job() }()
		}
		for index := 0; index < jobs; index++ {
			sum += <-results
		}
		runtime.GC()
		fmt.Println(sum)
	}
}
