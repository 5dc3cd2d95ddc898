package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"regexp"
	"strconv"

	"golang.org/x/mod/sumdb/tlog"
)

var (
	headerLine     = regexp.MustCompile(`^\["hookhost-bundle",1,(\{.*\})\]$`)
	hashLine       = regexp.MustCompile(`^\["hash",([1-9]\d{0,17}),"([0-9a-f]{64})"\]$`)
	checkpointLine = regexp.MustCompile(`^\["checkpoint",(".*")\]$`)
	endLine        = regexp.MustCompile(`^\["end","([0-9a-f]{64})"\]$`)
	contentStart   = []byte(`["content",`)
)

// A bundle is the state of a walk over the log, as docs/reference/bundle-format.md has it.
type bundle struct {
	claim struct {
		Since, Until string // Empty for null.
		First, End   int64
		Filters      map[string]any
	}
	size          int64
	peaks         []tlog.Hash
	keys          []string
	afterHandover bool
	restored      bool // Within the period.
	contentDigest string
	lastTime      string
	named         map[string]bool // Digests of policies.
	texts         policyTexts
}

// checkBundle reads one line at a time, and returns what the bundle shows.
func checkBundle(input io.Reader, trusted string) (string, error) {
	lines, digest := bufio.NewScanner(input), sha256.New()
	lines.Buffer(nil, 32<<20+2)
	lines.Split(wholeLines)
	next := func() (line []byte, digestBefore string) {
		if !lines.Scan() {
			return nil, ""
		}
		digestBefore = hex.EncodeToString(digest.Sum(nil))
		digest.Write(lines.Bytes())
		digest.Write([]byte("\n"))
		return lines.Bytes(), digestBefore
	}

	b := bundle{named: map[string]bool{}, texts: policyTexts{}}
	line, before := next()
	if found := headerLine.FindSubmatch(line); found == nil ||
		json.Unmarshal(found[1], &b.claim) != nil || b.claim.Filters == nil {
		return "", unchecked("not a bundle of version 1")
	}
	if b.claim.Until != "" && b.claim.Since > b.claim.Until {
		return "", unchecked("the period ends before it starts")
	}
	for line, before = next(); !checkpointLine.Match(line); line, before = next() {
		if err := b.step(line); err != nil {
			return "", err
		}
	}
	sealed, err := b.signedHead(checkpointLine.FindSubmatch(line)[1], before)
	if err != nil {
		return "", err
	}
	line, before = next()
	if found := endLine.FindSubmatch(line); found == nil {
		return "", unchecked("the bundle lacks its end")
	} else if string(found[1]) != before {
		return "", errors.New("the bundle does not match the digest in its last line")
	}
	if lines.Scan() || lines.Err() != nil {
		return "", unchecked("something follows the bundle's end")
	}
	for _, key := range b.keys {
		if key == trusted {
			return b.summary(sealed), nil
		}
	}
	return "", unchecked("the bundle does not have that key")
}

// wholeLines is bufio.ScanLines, but refuses a last line with no line feed.
func wholeLines(data []byte, atEOF bool) (int, []byte, error) {
	if atEOF && len(data) > 0 && bytes.IndexByte(data, '\n') < 0 {
		return 0, nil, io.ErrUnexpectedEOF
	}
	return bufio.ScanLines(data, atEOF)
}

func (b *bundle) step(line []byte) error {
	wanted := b.contentDigest
	b.contentDigest = ""
	if bytes.HasPrefix(line, []byte("{")) {
		return b.record(line)
	}
	if bytes.HasPrefix(line, contentStart) && bytes.HasSuffix(line, []byte("}]")) {
		digest := sha256.Sum256(line[len(contentStart) : len(line)-1])
		if hex.EncodeToString(digest[:]) != wanted {
			return fmt.Errorf("the content after record %d is not that record's", b.size-1)
		}
		return nil
	}
	found := hashLine.FindSubmatch(line)
	if found == nil {
		return unchecked("a line is missing, cut short or of an unknown form")
	}
	count, _ := strconv.ParseInt(string(found[1]), 10, 64)
	if count&(count-1) != 0 || b.size%count != 0 || b.size == 0 {
		return fmt.Errorf("the hash at record %d does not fit there", b.size)
	}
	touchesPeriod := b.size <= b.claim.End && b.size+count >= b.claim.First
	if len(b.claim.Filters) == 0 && (touchesPeriod || b.afterHandover) {
		return fmt.Errorf("records from %d on are left out of a bundle with no filter", b.size)
	}
	var top tlog.Hash
	hex.Decode(top[:], found[2])
	b.afterHandover = false
	b.add(top, count)
	return nil
}

func (b *bundle) record(line []byte) error {
	// Maps, because a struct would also take names in another case.
	var record map[string]any
	if json.Unmarshal(line, &record) != nil {
		return unchecked("a record is not whole JSON")
	}
	position, claim := b.size, b.claim
	time, _ := record["time"].(string)
	data, _ := record["data"].(map[string]any)
	if record["position"] != float64(position) {
		return fmt.Errorf("record %d is missing or was moved", position)
	}
	if record["version"] != 1.0 {
		return unchecked("a record is of an unknown version")
	}
	if len(claim.Filters) == 0 && (position < claim.First || position >= claim.End) {
		early, late := time < claim.Since, claim.Until != "" && time >= claim.Until
		if !early && !late || position == claim.First-1 && !early || position == claim.End && !late {
			return fmt.Errorf("the period was cut or relabelled at record %d", position)
		}
	}
	afterHandover := b.afterHandover
	b.afterHandover = false
	switch {
	case record["type"] == "key" || position == 0:
		key, _ := data["key"].(string)
		if position > 0 {
			signed, _ := data["handover"].(string)
			handover, err := openCheckpoint(signed, b.keys[len(b.keys)-1])
			if err != nil || handover != (checkpoint{position, b.root(), "next-key " + key + "\n"}) {
				return fmt.Errorf("record %d is no handover by the key before it", position)
			}
		}
		b.keys, b.afterHandover = append(b.keys, key), position > 0
	case record["type"] == "restore" && afterHandover && data["size"] == float64(position-1):
		b.restored = b.restored || claim.First <= position-1 && position-1 <= claim.End
	case record["type"] == "policy.changed":
		b.texts.take(data)
	}
	notes, _ := record["notes"].(map[string]any)
	for name, note := range notes {
		fields, _ := note.(map[string]any)
		if digest, ok := fields["digest"].(string); ok && policyNote.MatchString(name) {
			b.named[digest] = true
		}
	}
	b.contentDigest, _ = record["content_digest"].(string)
	b.lastTime = time
	b.add(tlog.RecordHash(line), 1)
	return nil
}

// add appends a complete subtree, and joins the peaks that are then of one size.
func (b *bundle) add(top tlog.Hash, count int64) {
	for n := b.size / count; n&1 == 1; n >>= 1 {
		last := len(b.peaks) - 1
		top, b.peaks = tlog.NodeHash(b.peaks[last], top), b.peaks[:last]
	}
	b.peaks, b.size = append(b.peaks, top), b.size+count
}

func (b *bundle) root() tlog.Hash {
	top := b.peaks[len(b.peaks)-1]
	for i := len(b.peaks) - 2; i >= 0; i-- {
		top = tlog.NodeHash(b.peaks[i], top)
	}
	return top
}

func (b *bundle) signedHead(quoted []byte, digest string) (sealed bool, err error) {
	var signed string
	if json.Unmarshal(quoted, &signed) != nil {
		return false, unchecked("the checkpoint is not whole JSON")
	}
	if len(b.keys) == 0 {
		return false, errors.New("the bundle has no records")
	}
	head, err := openCheckpoint(signed, b.keys[len(b.keys)-1])
	switch claim := b.claim; {
	case err != nil:
		return false, err
	case head.size != b.size || head.root != b.root():
		return false, errors.New("the lines do not add up to the signed log")
	case head.extension != "" && head.extension != "bundle "+digest+"\n":
		return false, errors.New("the bundle was changed after it was sealed")
	case claim.First < 0 || claim.First > claim.End || claim.End > b.size:
		return false, errors.New("the bundle claims records that the log does not have")
	case len(claim.Filters) == 0 && claim.Until != "" && claim.End == b.size:
		return false, errors.New("no record shows that the log reached the period's end")
	}
	return head.extension != "", nil
}

func (b *bundle) summary(sealed bool) string {
	extent, until, lacking := "COMPLETE", b.claim.Until, 0
	if len(b.claim.Filters) > 0 || b.restored {
		extent = "PARTIAL"
	}
	if until == "" && len(b.claim.Filters) == 0 {
		until = b.lastTime
	}
	for digest := range b.named {
		if text := b.texts[digest]; text == nil || !text.whole {
			lacking++
		}
	}
	return fmt.Sprintf("%s since=%q until=%q first=%d end=%d sealed=%t policies=%d without_text=%d",
		extent, b.claim.Since, until, b.claim.First, b.claim.End, sealed, len(b.named), lacking)
}

var policyNote = regexp.MustCompile(`^(policy|site_policy(_\d+)?)$`)

type policyText struct {
	hash  hash.Hash
	parts float64
	whole bool
}

type policyTexts map[string]*policyText

func (texts policyTexts) take(data map[string]any) {
	digest, _ := data["digest"].(string)
	piece, isText := data["text"].(string)
	part, _ := data["part"].(float64)
	text := texts[digest]
	if !isText || text != nil && text.whole {
		return
	}
	if part == 0 {
		text = &policyText{hash: sha256.New()}
		texts[digest] = text
	}
	if text != nil && part == text.parts {
		io.WriteString(text.hash, piece)
		text.parts++
		text.whole = digest == "sha256:"+hex.EncodeToString(text.hash.Sum(nil))
	}
}
