package main

import "testing"

func TestASummaryDividesByTheBestPeerOfEachRow(t *testing.T) {
	rows := operationRows("Bcast", 8, 16, 32)
	s := sweep{
		peers: []entrant{{name: "first"}, {name: "second"}},
		summaries: []summary{
			{"Mean", rows[:2], geometricMean},
			{"Worst", rows, worst},
			{"Not measured", operationRows("Reduce", 8), worst},
		},
	}
	// The times are xensock's, the two peers', and the first peer's again.
	got := s.overview([]result{
		newResult(rows[0], []float64{100, 400, 800, 440}),
		newResult(rows[1], []float64{100, 400, 100, 440}),
		newResult(rows[2], []float64{300, 200, 100, 100}),
	}).String()
	const want = `|       |           ÷ first |        ÷ the best |            Check |
|-------|------------------:|------------------:|-----------------:|
| Mean  |              0.25 |              0.50 |             1.10 |
| Worst | 1.50 (Bcast 32 B) | 3.00 (Bcast 32 B) | 1.10 (Bcast 8 B) |
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
