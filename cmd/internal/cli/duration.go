package cli

import (
	"errors"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// Duration is a flag for a length of time that is not negative. It takes what
// time.ParseDuration does, and also days, weeks, spelt-out units, and a bare
// number of seconds as flock and sleep do.
func Duration(into *time.Duration, initial time.Duration) pflag.Value {
	*into = initial
	return (*duration)(into)
}

type duration time.Duration

func (*duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which the help leaves out
	}
	return time.Duration(*d).String()
}

var (
	durationPart = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(\pL*)\s*`)
	maybeMonths  = regexp.MustCompile(`[\d.]\s*M(\PL|$)`)
	errDuration  = errors.New("write a length of time such as 500ms, 30s, 5m, 1h30m or 2d")
)

func (d *duration) Set(typed string) error {
	if maybeMonths.MatchString(typed) {
		return errors.New("the unit M could be minutes or months; write 1m or 30d")
	}
	rest := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(typed)), "+")
	var total time.Duration
	for first := true; first || rest != ""; first = false {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return errDuration
		}
		number, word := part[1], part[2]
		if word == "" && part[0] == rest && first { // "1h30" could mean minutes
			word = "s"
		}
		unit, times := unitOf(word)
		length, err := time.ParseDuration(number + unit)
		if err != nil || times == 0 || length > (math.MaxInt64-total)/times {
			return errDuration
		}
		total, rest = total+length*times, rest[len(part[0]):]
	}
	*d = duration(total)
	return nil
}

// unitOf gives a unit as a multiple of one that time.ParseDuration knows.
func unitOf(word string) (unit string, times time.Duration) {
	switch word {
	case "ns", "us", "µs", "μs", "ms":
		return word, 1
	case "msec", "millisecond", "milliseconds":
		return "ms", 1
	case "s", "sec", "secs", "second", "seconds":
		return "s", 1
	case "m", "min", "mins", "minute", "minutes":
		return "m", 1
	case "h", "hr", "hrs", "hour", "hours":
		return "h", 1
	case "d", "day", "days":
		return "h", 24
	case "w", "week", "weeks":
		return "h", 7 * 24
	}
	return "", 0
}
