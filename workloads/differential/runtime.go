// Growing stacks, garbage collection, faults, children, signals and deadlines in Go. The output does not depend on timing.
package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

type tree struct{ left, right *tree }

//go:noinline
func grow(depth int) *tree {
	if depth == 0 {
		return &tree{}
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

//go:noinline
func size(node *tree) int {
	if node == nil {
		return 0
	}
	return 1 + size(node.left) + size(node.right)
}

// descend grows the stack, and then reads through a nil pointer.
//
//go:noinline
func descend(depth int, pointer *int) int {
	if depth == 0 {
		return *pointer
	}
	return 1 + descend(depth-1, pointer)
}

func fault() (message any) {
	defer func() { message = recover() }()
	return descend(2000, nil)
}

func transfer() {
	reader, writer, _ := os.Pipe()
	defer reader.Close()
	reader.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	_, err := reader.Read(make([]byte, 1))
	fmt.Println("deadline", err)
	reader.SetReadDeadline(time.Time{})
	go func() {
		writer.Write(bytes.Repeat([]byte("differential"), 100000))
		writer.Close()
	}()
	received, err := io.ReadAll(reader)
	fmt.Printf("pipe %x %v\n", sha256.Sum256(received), err)
}

func round(signals chan os.Signal) {
	results := make(chan string)
	for worker := 0; worker < 4; worker++ {
		go func() { results <- fmt.Sprint(size(grow(16)), " ", fault()) }()
	}
	transfer()
	for _, script := range []string{"echo child; exit 5", "kill -TERM $$"} {
		output, err := exec.Command("sh", "-c", script).Output()
		fmt.Printf("child %q %v\n", output, err)
	}
	syscall.Kill(os.Getpid(), syscall.SIGUSR1)
	fmt.Println("signal", <-signals)
	for worker := 0; worker < 4; worker++ {
		fmt.Println("worker", <-results)
	}
}

func main() {
	// A profiler's own SIGWINCH would show up here in place of SIGUSR1.
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, syscall.SIGUSR1, syscall.SIGWINCH)
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	for rounds, _ := strconv.Atoi(os.Args[1]); rounds > 0; rounds-- {
		round(signals)
	}
	os.Exit(3)
}
