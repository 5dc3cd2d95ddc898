// Command verify-go checks hookhost receipts with the code behind Go's checksum database, and
// none of hookhost's.
//
//	verify-go KEY RECEIPT...
package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func main() {
	if len(os.Args) < 3 {
		giveUp(errors.New("usage: verify-go KEY RECEIPT..."))
	}
	key, err := note.NewVerifier(os.Args[1])
	if err != nil {
		giveUp(err)
	}
	status := 0
	for _, path := range os.Args[2:] {
		receipt, err := os.ReadFile(path)
		if err != nil {
			giveUp(err)
		}
		if record, err := check(string(receipt), key); err != nil {
			fmt.Printf("TAMPERED %s: %v\n", path, err)
			status = 1
		} else {
			fmt.Printf("VERIFIED %s\n", record)
		}
	}
	os.Exit(status)
}

// check returns the record that a c2sp.org/tlog-proof proves.
func check(receipt string, key note.Verifier) ([]byte, error) {
	proof, signed, _ := strings.Cut(receipt, "\n\n")
	lines := strings.Split(proof, "\n")
	if len(lines) < 3 || lines[0] != "c2sp.org/tlog-proof@v1" ||
		!strings.HasPrefix(lines[1], "extra ") || !strings.HasPrefix(lines[2], "index ") {
		return nil, errors.New("not a receipt")
	}
	record, err := base64.StdEncoding.DecodeString(lines[1][len("extra "):])
	if err != nil {
		return nil, err
	}
	index, err := strconv.ParseInt(lines[2][len("index "):], 10, 64)
	if err != nil {
		return nil, err
	}
	path := make(tlog.RecordProof, len(lines)-3)
	for i, line := range lines[3:] {
		if path[i], err = tlog.ParseHash(line); err != nil {
			return nil, err
		}
	}

	checkpoint, err := note.Open([]byte(signed), note.VerifierList(key))
	if err != nil {
		return nil, err
	}
	head := strings.Split(checkpoint.Text, "\n")
	if len(head) < 4 || head[0] != key.Name() {
		return nil, errors.New("not a checkpoint of this log")
	}
	size, err := strconv.ParseInt(head[1], 10, 64)
	if err != nil {
		return nil, err
	}
	root, err := tlog.ParseHash(head[2])
	if err != nil {
		return nil, err
	}
	return record, tlog.CheckRecord(path, size, root, index, tlog.RecordHash(record))
}

func giveUp(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(2)
}
