package main

import (
	"flag"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/locks/locks/tests/internal/targets"
)

var chartFile = flag.String("chart", "chart.svg", "the `file` that the experiment chart draws")

func init() {
	experiments["chart"] = func(l *lab) {
		counts, all := []int{1, 2, 4, 8, 16, 32, 64}, writers()
		rates, top := make([][]float64, len(all)), 0.0
		header("Guarded writes on Postgres, as Lockers are added", "Lockers", "Lock", "Commits/s", "Least to most served")
		for _, n := range counts {
			l.scope(func(l *lab) {
				for i, r := range (load{lockers: n, goroutines: 1}).run(l, targets.Postgres, all, nil) {
					rate := quantile(r.rates, 0.5)
					rates[i], top = append(rates[i], rate), max(top, rate)
					fmt.Printf("| %d | %s | %.0f | %.2f |\n", n, all[i].name, rate, r.fairness())
				}
			})
		}
		check(os.WriteFile(*chartFile, []byte(draw(counts, all, rates, math.Ceil(top/40)*40)), 0o644))
	}
}

// draw returns an SVG with a line for each subject, on an axis from 0 to top.
func draw(counts []int, subjects []subject, rates [][]float64, top float64) string {
	const left, right, high, low = 50.0, 480.0, 40.0, 230.0
	x := func(i int) float64 { return left + (right-left)*float64(i)/float64(len(counts)-1) }
	y := func(rate float64) float64 { return low - (low-high)*rate/top }
	var svg strings.Builder
	put := func(format string, args ...any) { fmt.Fprintf(&svg, format+"\n", args...) }
	put(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 280" font-family="sans-serif" font-size="12">`)
	put(`<rect width="640" height="280" fill="white"/>`)
	put(`<text x="%.0f" y="20" font-weight="bold">Commits a second under one name, on Postgres %v away</text>`, left, *away)
	for step := range 5 {
		rate := top * float64(step) / 4
		put(`<path d="M%.0f %.0fH%.0f" stroke="#ddd"/><text x="%.0f" y="%.0f" text-anchor="end">%.0f</text>`, left, y(rate), right, left-6, y(rate)+4, rate)
	}
	for i, n := range counts {
		put(`<text x="%.0f" y="%.0f" text-anchor="middle">%d</text>`, x(i), low+16, n)
	}
	put(`<text x="%.0f" y="%.0f" text-anchor="middle">Clients, each with a pool of its own</text>`, (left+right)/2, low+36)
	for k, s := range subjects {
		colour, points := []string{"#c0392b", "#1f5fbf", "#666"}[k], ""
		for i, rate := range rates[k] {
			points += fmt.Sprintf("%.0f,%.0f ", x(i), y(rate))
		}
		put(`<polyline points="%s" fill="none" stroke="%s" stroke-width="2"/>`, strings.TrimSpace(points), colour)
		put(`<text x="%.0f" y="%.0f" fill="%s">%s</text>`, right+16, high+20*float64(k), colour, s.name)
	}
	put("</svg>")
	return svg.String()
}
