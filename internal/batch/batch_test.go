package batch

import (
	"bytes"
	"context"
	"errors"
	"reflect"
	"runtime/debug"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestCallsThatArriveInFlightTravelTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var batches [][]int
		finish := make(chan struct{})
		c := New(1, 3, func(calls []*Call[int]) {
			var items []int
			for _, call := range calls {
				items = append(items, call.Item)
			}
			batches = append(batches, items)
			<-finish
		})
		cancelled, cancel := context.WithCancel(t.Context())
		inFlight := c.Start(cancelled, "z", 1)
		synctest.Wait()
		queued := c.Start(cancelled, "a", 2)
		rest := []*Call[int]{c.Start(t.Context(), "c", 3), c.Start(t.Context(), "b", 4), c.Start(t.Context(), "b", 5), c.Start(t.Context(), "a", 6)}

		cancel()
		for _, call := range []*Call[int]{inFlight, queued} {
			if err := call.Wait(); !errors.Is(err, context.Canceled) {
				t.Errorf("a cancelled call got %v", err)
			}
		}
		close(finish)
		for _, call := range rest {
			if err := call.Wait(); err != nil {
				t.Error(err)
			}
		}
		if want := [][]int{{1}, {4, 5, 3}, {6}}; !reflect.DeepEqual(batches, want) {
			t.Errorf("got batches %v, want %v", batches, want)
		}
	})
}

func TestKindsTravelApartAndKeysKeepTheirOrder(t *testing.T) {
	var batches [][]string
	c := New(1, 10, func(calls []*Call[string]) {
		var items []string
		for _, call := range calls {
			items = append(items, call.Item)
		}
		batches = append(batches, items)
	})
	c.Kind = func(item string) int { return strings.Count(item[1:2], "-") }
	for _, call := range c.StartAll(t.Context(), []string{"a+", "b-", "b+", "c+", "d-"}, func(item string) string { return item[:1] }) {
		if err := call.Wait(); err != nil {
			t.Error(err)
		}
	}
	if want := [][]string{{"a+", "c+"}, {"b-", "d-"}, {"b+"}}; !reflect.DeepEqual(batches, want) {
		t.Errorf("got batches %v, want %v", batches, want)
	}
}

func TestLoneCallRunsInPlaceAndOthersFollow(t *testing.T) {
	var (
		c       *Coalescer[int]
		later   []*Call[int]
		inPlace []bool
	)
	c = New(1, 10, func(calls []*Call[int]) {
		inPlace = append(inPlace, bytes.Contains(debug.Stack(), []byte("testing.tRunner")))
		if calls[0].Item == 1 {
			later = append(later, c.Start(t.Context(), "a", 2), c.Start(t.Context(), "b", 3))
		}
	})
	err := c.DoInPlace(t.Context(), "a", 1)
	for _, call := range later {
		err = errors.Join(err, call.Wait())
	}
	if want := []bool{true, false}; err != nil || !reflect.DeepEqual(inPlace, want) {
		t.Errorf("got %v, and batches in place %v, want %v", err, inPlace, want)
	}
}

func TestStuckBatchHoldsUpOnlyItsKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(1, 10, func(calls []*Call[time.Duration]) { time.Sleep(calls[0].Item) })
		c.Overtake = func() time.Duration { return time.Second }
		start := time.Now()
		stuck := c.Start(t.Context(), "a", time.Minute)
		synctest.Wait()
		same, other := c.Start(t.Context(), "a", 0), c.Start(t.Context(), "b", 0)
		for _, want := range []struct {
			call *Call[time.Duration]
			at   time.Duration
		}{{other, time.Second}, {same, time.Minute}, {stuck, time.Minute}} {
			if err := want.call.Wait(); err != nil || time.Since(start) != want.at {
				t.Errorf("key %s got %v after %v, want %v", want.call.Key, err, time.Since(start), want.at)
			}
		}
	})
}
