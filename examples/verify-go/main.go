// Command verify-go checks hookhost receipts and bundles with the code behind Go's checksum
// database, and none of hookhost's.
//
//	verify-go KEY FILE...
//
// It prints one line for each file. It exits with 1 if a proof failed, and else with 2 if a file
// could not be checked.
package main

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// unchecked is an error that proves nothing either way. Any other is a failed proof.
type unchecked string

func (cause unchecked) Error() string { return string(cause) }

func main() {
	if len(os.Args) < 3 {
		giveUp(errors.New("usage: verify-go KEY FILE..."))
	}
	if _, err := note.NewVerifier(os.Args[1]); err != nil {
		giveUp(err)
	}
	status := 0
	for _, path := range os.Args[2:] {
		var cause unchecked
		if shown, err := checkFile(path, os.Args[1]); err == nil {
			fmt.Printf("VERIFIED %s\n", shown)
		} else if errors.As(err, &cause) {
			fmt.Printf("UNCHECKED %s: %v\n", path, err)
			if status == 0 {
				status = 2
			}
		} else {
			fmt.Printf("TAMPERED %s: %v\n", path, err)
			status = 1
		}
	}
	os.Exit(status)
}

func checkFile(path, key string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", unchecked(err.Error())
	}
	defer file.Close()
	input := bufio.NewReader(file)
	if start, _ := input.Peek(3); bytes.Equal(start, []byte("\ufeff")) {
		input.Discard(3)
	}
	if start, _ := input.Peek(1); bytes.Equal(start, []byte("[")) {
		return checkBundle(input, key)
	}
	return checkReceipt(input, key)
}

// A checkpoint is a signed head. Its extension is any lines after the first three.
type checkpoint struct {
	size      int64
	root      tlog.Hash
	extension string
}

var errOtherKey = errors.New("a checkpoint is not signed by the key that should have signed it")

func openCheckpoint(signed, key string) (head checkpoint, err error) {
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return head, err
	}
	opened, err := note.Open([]byte(signed), note.VerifierList(verifier))
	if unverified := new(note.UnverifiedNoteError); errors.As(err, &unverified) {
		return head, errOtherKey
	} else if err != nil {
		return head, err
	}
	if _, err := strict.DecodeString(opened.Sigs[0].Base64); err != nil {
		return head, err
	}
	lines := strings.SplitN(opened.Text, "\n", 4)
	if len(lines) < 4 || lines[0] != verifier.Name() {
		return head, errors.New("not a checkpoint of this log")
	}
	if head.size, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return head, err
	}
	head.root, err = tlog.ParseHash(lines[2])
	head.extension = lines[3]
	return head, err
}

// Without Strict, spare bits would give one value several spellings.
var strict = base64.StdEncoding.Strict()

func giveUp(err error) {
	fmt.Fprintln(os.Stderr, err)
	os.Exit(2)
}
