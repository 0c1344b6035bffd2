// etcd's own mutex, a goroutine for each contender; or, with the argument "writes", one put after
// another. driver.rs describes the protocol.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"math/rand"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/clientv3"
	"go.etcd.io/etcd/clientv3/concurrency"
	pb "go.etcd.io/etcd/etcdserver/etcdserverpb"
	"golang.org/x/sys/unix"
)

type driver struct {
	writes     bool
	sessions   []*concurrency.Session
	contenders sync.WaitGroup
	paused     sync.RWMutex
	finishing  atomic.Bool
	workMillis atomic.Int64
	restMillis atomic.Int64
	recording  sync.Mutex
	grants     [][5]int64
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// Go's own monotonic readings count from the start of the process.
func now() int64 {
	var reading unix.Timespec
	check(unix.ClockGettime(unix.CLOCK_MONOTONIC, &reading))
	return reading.Nano()
}

// Go's own timers would add up to a millisecond.
func sleep(millis int64) {
	left := unix.NsecToTimespec(millis * int64(time.Millisecond))
	for unix.Nanosleep(&left, &left) == unix.EINTR {
	}
}

func (d *driver) pace(work, rest int) {
	d.workMillis.Store(int64(work))
	d.restMillis.Store(int64(rest))
}

func (d *driver) open(words []string) {
	number := func(i int) int { return must(strconv.Atoi(words[i])) }
	sessions, contenders, first, ttl := number(3), number(4), number(5), number(6)
	d.paused.Lock()
	d.finishing.Store(false)
	d.pace(0, 0)
	d.sessions = nil
	for i := 0; i < sessions; i++ {
		config := clientv3.Config{Endpoints: []string{words[1]}, DialTimeout: time.Minute}
		session := must(concurrency.NewSession(must(clientv3.New(config)), concurrency.WithTTL(ttl)))
		d.sessions = append(d.sessions, session)
	}
	d.contenders.Add(contenders)
	for i := 0; i < contenders; i++ {
		go d.contend(int64(first+i), d.sessions[i%sessions], words[2])
	}
}

func (d *driver) contend(contender int64, session *concurrency.Session, path string) {
	defer d.contenders.Done()
	ctx := context.Background()
	mutex := concurrency.NewMutex(session, path)
	for again := true; again; again = !d.finishing.Load() {
		asked, ticket := now(), int64(-1)
		if d.writes {
			must(session.Client().Put(ctx, path, ""))
		} else {
			check(mutex.Lock(ctx))
			ticket = mutex.IsOwner().TargetUnion.(*pb.Compare_CreateRevision).CreateRevision
		}
		granted := now()
		d.paused.RLock()
		if work := d.workMillis.Load(); work > 0 {
			sleep(work)
		}
		d.recording.Lock()
		d.grants = append(d.grants, [5]int64{contender, asked, granted, now(), ticket})
		d.recording.Unlock()
		d.paused.RUnlock()
		if !d.writes {
			check(mutex.Unlock(ctx))
		}
		if rest := d.restMillis.Load(); rest > 0 {
			time.Sleep(time.Duration(rand.Int63n(rest+1)) * time.Millisecond)
		}
	}
}

func (d *driver) close() {
	d.contenders.Wait()
	for _, session := range d.sessions {
		check(session.Close())
		// It reports the cancellation that closing causes.
		_ = session.Client().Close()
	}
}

func main() {
	d := &driver{writes: len(os.Args) > 1 && os.Args[1] == "writes"}
	output := bufio.NewWriter(os.Stdout)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		switch words := strings.Split(input.Text(), "\t"); words[0] {
		case "open":
			d.open(words)
		case "go":
			d.paused.Unlock()
		case "pause":
			d.paused.Lock()
		case "pace":
			d.pace(must(strconv.Atoi(words[1])), must(strconv.Atoi(words[2])))
		case "finish":
			d.finishing.Store(true)
		case "close":
			d.close()
		default:
			log.Fatalf("unknown command %q", words[0])
		}
		d.recording.Lock()
		grants := d.grants
		d.grants = nil
		d.recording.Unlock()
		for _, grant := range grants {
			fmt.Fprintln(output, grant[0], grant[1], grant[2], grant[3], grant[4])
		}
		fmt.Fprintln(output, "ok")
		check(output.Flush())
	}
}
