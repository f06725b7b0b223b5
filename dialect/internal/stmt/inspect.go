package stmt

import (
	"context"
	"math/rand/v2"
	"time"
)

// InspectedNames is how many names one call of HeldRow looks at.
const InspectedNames = 5000

// StayLocked returns the keys that probe finds locked three times running. A
// statement that is only passing through locks a row too.
func StayLocked[K any](ctx context.Context, keys []K, probe func([]K) ([]K, error)) (locked []K, err error) {
	for round := 0; round < 3 && len(keys) > 0; round++ {
		if round > 0 {
			Pause(ctx, 30*time.Millisecond)
		}
		if keys, err = probe(keys); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// Pause waits from d to twice that, so that two inspectors fall out of step.
func Pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d + rand.N(d)):
	case <-ctx.Done():
	}
}
