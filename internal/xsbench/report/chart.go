package report

import (
	"bytes"
	"fmt"
	"image/color"
	"io"
	"math"
	"regexp"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/internal/xsbench/measure"
	"github.com/xensock/xensock/internal/xsbench/units"
)

const (
	chartWidth, chartHeight vg.Length = 600, 330
	margin, legendWidth     vg.Length = 12, 125
)

// The colours and shapes can be told apart without seeing red and green.
var styles = []struct {
	contender measure.Contender
	label     string
	color     color.Color
	shape     draw.GlyphDrawer // nil for a dashed line
}{
	{measure.TCP, "TCP", color.RGBA{0xd5, 0x5e, 0x00, 0xff}, draw.BoxGlyph{}},
	{measure.Unix, "Unix socket", color.RGBA{0x00, 0x9e, 0x73, 0xff}, draw.PyramidGlyph{}},
	{measure.Xensock, "xensock", color.RGBA{0x00, 0x72, 0xb2, 0xff}, draw.CircleGlyph{}},
	{measure.Floor, "bare shared flag", color.Gray{0x60}, nil},
}

// SVG draws the medians against the size, on logarithmic axes.
func SVG(w io.Writer, r measure.Result) error {
	canvas := vgsvg.New(chartWidth, chartHeight)
	if err := drawChart(draw.New(canvas), r); err != nil {
		return err
	}
	var svg bytes.Buffer
	if _, err := canvas.WriteTo(&svg); err != nil {
		return err
	}
	// The font is not embedded, for its size. These have the same widths.
	text := regexp.MustCompile(`font-family:[^;"]*`).ReplaceAll(svg.Bytes(), []byte("font-family:Liberation Sans,Arial,Helvetica,sans-serif"))
	_, err := w.Write(text)
	return err
}

func drawChart(c draw.Canvas, r measure.Result) error {
	sans := func(size vg.Length) font.Font { return font.Font{Typeface: "Liberation", Variant: "Sans", Size: size} }
	p, legend := plot.New(), plot.NewLegend()
	p.Title.Text = chartTitle(r)
	p.Title.TextStyle.Font = sans(12)
	p.Title.Padding = margin
	p.X.Label.Text, p.Y.Label.Text = "Message size", "Median"
	for _, axis := range []*plot.Axis{&p.X, &p.Y} {
		axis.Scale = plot.LogScale{}
		axis.Label.TextStyle.Font = sans(11)
		axis.Tick.Label.Font = sans(10)
		axis.Label.Padding = margin / 2
	}
	grid := plotter.NewGrid()
	grid.Vertical.Color, grid.Horizontal.Color = color.Gray{0xc8}, color.Gray{0xc8}
	p.Add(grid)

	for _, style := range styles {
		points := medians(r, style.contender)
		if len(points) == 0 {
			continue
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return err
		}
		line.Color, line.Width = style.color, 1.5
		marks.Color, marks.Shape, marks.Radius = style.color, style.shape, 3
		if style.shape == nil {
			line.Dashes = []vg.Length{4, 3}
			marks.Shape = draw.CircleGlyph{}
			marks.Radius = 1.5
		}
		label := style.label
		if style.contender == measure.Xensock {
			label += fmt.Sprintf(" (%s)", overallPath(r))
		}
		p.Add(line, marks)
		legend.Add(label, line, marks)
	}
	if p.X.Min == p.X.Max {
		p.X.Min, p.X.Max = p.X.Min/2, p.X.Max*2
	}
	p.Y.Min = math.Pow10(int(math.Floor(math.Log10(p.Y.Min))))
	p.Y.Max = math.Pow10(int(math.Floor(math.Log10(p.Y.Max))) + 1)
	_, unit := quantity(r.Test, r.Rows[0], 1)
	p.X.Tick.Marker = sizeTicks(r)
	p.Y.Tick.Marker = decadeTicks(p.Y.Min, p.Y.Max, unit)

	c.SetColor(color.White)
	c.Fill(c.Path())
	p.Draw(draw.Crop(c, margin, -legendWidth, margin, -margin))
	legend.TextStyle.Font = sans(10)
	legend.Left = true
	legend.Top = true
	legend.Padding = margin / 2
	legend.Draw(draw.Crop(c, chartWidth-legendWidth+margin, 0, 0, -chartHeight/3))
	return nil
}

// chartTitle names no host, as a chart may be published.
func chartTitle(r measure.Result) string {
	ends := "two machines"
	on := platform(r.Ends[0])
	if r.SameKernel {
		ends = "two processes"
	} else if other := platform(r.Ends[1]); other != on {
		on += "; " + other
	}
	return fmt.Sprintf("%s, between %s (%s)", titles[r.Test], ends, on)
}

func medians(r measure.Result, c measure.Contender) (points plotter.XYs) {
	if c == measure.Floor && r.Test != measure.Latency {
		return nil
	}
	for _, row := range r.Rows {
		if row.Contender == c {
			value, _ := quantity(r.Test, row, row.Median)
			points = append(points, plotter.XY{X: float64(row.Size), Y: value})
		}
	}
	return points
}

func overallPath(r measure.Result) measure.Path {
	first := r.Rows[0].Path
	if anyRow(r, func(row measure.Row) bool { return row.Path != "" && row.Path != first }) {
		return measure.OverBoth
	}
	return first
}

// sizeTicks marks the sizes that were measured, and labels as many as there is room for.
func sizeTicks(r measure.Result) (ticks plot.ConstantTicks) {
	points := medians(r, measure.Xensock)
	gap := math.Pow(points[len(points)-1].X/points[0].X, 1.0/10)
	next := 0.0
	for _, point := range points {
		tick := plot.Tick{Value: point.X}
		if point.X >= next {
			tick.Label = bytesize.Format(int64(point.X))
			next = point.X * gap
		}
		ticks = append(ticks, tick)
	}
	return ticks
}

// decadeTicks labels the powers of ten from one to another, and 2 and 5 times
// each where there are few.
func decadeTicks(from, to float64, u units.Unit) (ticks plot.ConstantTicks) {
	for decade := from; decade < 2*to; decade *= 10 {
		for times := 1.0; times < 10 && times*decade < 1.1*to; times++ {
			tick := plot.Tick{Value: times * decade}
			if times == 1 || to/from < 500 && (times == 2 || times == 5) {
				value, name := u.Scale(tick.Value)
				tick.Label = fmt.Sprintf("%.3g %s", value, name)
			}
			ticks = append(ticks, tick)
		}
	}
	return ticks
}
