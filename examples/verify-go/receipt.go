package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

var receiptForm = regexp.MustCompile(
	`^c2sp\.org/tlog-proof@v1\nextra (\S+)\nindex (0|[1-9]\d*)((?:\n\S{44})*)\n\n((?s).*)$`)

// checkReceipt returns the record that a c2sp.org/tlog-proof proves, and what it reveals.
func checkReceipt(input io.Reader, key string) (string, error) {
	text, err := io.ReadAll(io.LimitReader(input, 16<<20))
	parts := receiptForm.FindStringSubmatch(strings.ReplaceAll(string(text), "\r\n", "\n"))
	if err != nil || parts == nil {
		return "", unchecked("neither a whole receipt nor a bundle")
	}
	record, err := strict.DecodeString(parts[1])
	if err != nil {
		return "", err
	}
	index, err := strconv.ParseInt(parts[2], 10, 64)
	if err != nil {
		return "", err
	}
	var path tlog.RecordProof
	for _, line := range strings.Fields(parts[3]) {
		hash, err := tlog.ParseHash(line)
		if err != nil || hash.String() != line {
			return "", errors.New("a hash was changed")
		}
		path = append(path, hash)
	}
	head, err := openCheckpoint(parts[4], key)
	if err == errOtherKey {
		return "", unchecked("the receipt names another key")
	} else if err != nil {
		return "", err
	}
	if err := tlog.CheckRecord(path, head.size, head.root, index, tlog.RecordHash(record)); err != nil {
		return "", err
	}
	if !strings.HasPrefix(head.extension, "reveal ") {
		return string(record), nil
	}
	shown, err := checkReveal(head.extension[len("reveal "):], record, index)
	return fmt.Sprintf("%s %s", record, shown), err
}

// checkReveal holds the arguments against the digest that was recorded with the call.
func checkReveal(line string, record []byte, index int64) (string, error) {
	var shown struct {
		Version, Position      int64
		State, Arguments, Salt string
	}
	var call struct {
		KeptDigest      string `json:"kept_digest"`
		ArgumentsDigest string `json:"arguments_digest"`
	}
	if json.Unmarshal([]byte(line), &shown) != nil || json.Unmarshal(record, &call) != nil ||
		shown.Version != 1 {
		return "", unchecked("the reveal line is of an unknown form")
	}
	if shown.Position != index {
		return "", errors.New("the arguments are another record's")
	}
	switch shown.State {
	case "withheld", "unkept", "pruned":
		return shown.State, nil
	case "exact", "redacted", "cut":
	default:
		return "", unchecked("the reveal line has an unknown state")
	}
	covered, wanted := shown.State+"\n"+shown.Arguments, call.KeptDigest
	if wanted == "" { // As in the first release's records.
		covered, wanted = shown.Arguments, call.ArgumentsDigest
	}
	salt, err := hex.DecodeString(shown.Salt)
	digest := sha256.Sum256(append(salt, covered...))
	if err != nil || len(salt) != 16 || hex.EncodeToString(digest[:]) != wanted {
		return "", errors.New("the arguments are not those that were recorded")
	}
	return fmt.Sprintf("%s: %q", shown.State, shown.Arguments), nil
}
