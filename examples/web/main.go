// Command web is the small HTTP server that the examples, the demo and the tests run.
//
// GET / answers with its text, by default the host's name. With ?sleep=300ms it waits first, and with -workers
// such requests queue, as in an application that needs more replicas.
// GET /request describes the request in JSON, and GET /healthz says ok.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	host, _ := os.Hostname() // the text is then empty
	listen := flag.String("listen", ":8080", "the address to serve on")
	text := flag.String("text", host, "what to answer")
	abrupt := flag.Bool("abrupt", false, "exit at once on SIGTERM, without finishing requests")
	udp := flag.Bool("udp", false, "also answer each UDP datagram with the text")
	workers := flag.Int("workers", 0, "how many requests may sleep at once, or 0 for any number")
	flag.Parse()

	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		log.Fatal(err)
	}
	if *udp {
		conn, err := net.ListenPacket("udp", *listen)
		if err != nil {
			log.Fatal(err)
		}
		go answerDatagrams(conn, *text)
	}
	server := &http.Server{Handler: routes(host, *text, *workers), ReadHeaderTimeout: time.Minute}
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Fatal(err)
		}
	}()
	fmt.Println("serving on", *listen)
	<-stopping.Done()
	fmt.Println("stopping")
	if !*abrupt {
		if err := server.Shutdown(context.Background()); err != nil {
			log.Print(err)
		}
	}
}

func answerDatagrams(conn net.PacketConn, text string) {
	for {
		_, client, err := conn.ReadFrom(make([]byte, 1))
		if err != nil {
			log.Fatal(err)
		}
		_, _ = conn.WriteTo([]byte(text), client) // the client asks again
	}
}

type description struct {
	Server string      `json:"server"`
	Client string      `json:"client"`
	Host   string      `json:"host"`
	URI    string      `json:"uri"`
	Header http.Header `json:"header"`
}

func routes(host, text string, workers int) http.Handler {
	mux, busy := http.NewServeMux(), make(chan struct{}, max(workers, 0))
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if pause, err := time.ParseDuration(r.URL.Query().Get("sleep")); err == nil {
			if workers > 0 {
				select {
				case busy <- struct{}{}:
					defer func() { <-busy }()
				case <-r.Context().Done():
				}
			}
			select {
			case <-time.After(pause):
			case <-r.Context().Done():
			}
		}
		fmt.Fprintln(w, text)
	})
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("/request", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(description{Server: host, Client: r.RemoteAddr, Host: r.Host, URI: r.RequestURI, Header: r.Header})
	})
	return mux
}
