package resources

import (
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"
)

func TestOwnersTotalsFollowEveryChange(t *testing.T) {
	random, ledgers := rand.New(rand.NewPCG(1, 2)), []*Ledger{{}}
	for move := range 2000 {
		l, key, owner := ledgers[random.IntN(len(ledgers))], strconv.Itoa(random.IntN(30)), random.Uint32N(3)
		switch random.IntN(12) {
		case 0:
			ledgers = []*Ledger{l, l.Clone(), l.Without(owner)}
		case 1:
			l.Expire(time.Duration(random.IntN(10)))
		case 2, 3:
			l.Remove(key)
		default:
			l.Set(Holding{
				Key: key, JobKey: key[:1], Owner: owner, StateBytes: 1 + random.IntN(100),
				Announced: random.IntN(3) == 0, EndsBy: time.Duration(random.IntN(50)),
			})
		}
		for _, l := range ledgers {
			want := map[uint32]ownerTotals{}
			for _, h := range l.holdings {
				totals := want[h.Owner]
				if totals.stateBytes += h.StateBytes; !h.Announced {
					totals.liveSteps++
				}
				want[h.Owner] = totals
			}
			if !maps.Equal(l.owners, want) {
				t.Fatalf("after move %d the totals are %v, and the holdings add up to %v", move, l.owners, want)
			}
		}
	}
}

// A step that asks for no CPUs or devices should cost the same however many are live.
func BenchmarkReserveAStep(b *testing.B) {
	for _, live := range []int{100, 10_000} {
		b.Run(strconv.Itoa(live), func(b *testing.B) {
			var l Ledger
			for i := range live {
				l.Set(Holding{Key: strconv.Itoa(i), JobKey: strconv.Itoa(i / 100 * 100), Began: time.Duration(i)})
			}
			claim := Claim{Holding{Key: "new", JobKey: "0"}, Request{maxSteps: 2 * live}}
			for b.Loop() {
				if _, err := l.Reserve(claim); err != nil {
					b.Fatal(err)
				}
				l.Remove(claim.Key)
			}
		})
	}
}
