package modex

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
)

var sample = Record{
	Process: Process{Job: 0x0a0b0c0d, Rank: 3},
	Domain:  7, Guest: ID{1}, Kernel: ID{2}, Region: ID{3}, Regions: []ID{{3}}, Secret: Secret{4},
	Host: "vm2", Hypervisor: "qemu", Wait: WaitsForRegion,
	Addrs: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:1024"), netip.MustParseAddrPort("[::1]:1025")},
}

func pack(t testing.TB, r Record) []byte {
	t.Helper()
	b, err := r.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// rewrite repacks the sample as another release might, with edit applied to
// each value and extra fields at the end.
func rewrite(t *testing.T, version uint16, edit func(kind, []byte) []byte, extra ...byte) []byte {
	var fields []byte
	for b := pack(t, sample)[recordHeader:]; len(b) > 0; {
		end := fieldHeader + int(order.Uint16(b[2:]))
		value := edit(kind(order.Uint16(b)), slices.Clone(b[fieldHeader:end]))
		fields = append(order.AppendUint16(append(fields, b[:2]...), uint16(len(value))), value...)
		b = b[end:]
	}
	fields = append(fields, extra...)
	return append(order.AppendUint32(order.AppendUint16(nil, version), uint32(len(fields))), fields...)
}

func TestVersion1Bytes(t *testing.T) {
	zeros := strings.Repeat("00", 15)
	want := "0001" + "00000097" +
		"00010008" + "0a0b0c0d00000003" +
		"00020034" + "00000007" + "01" + zeros + "02" + zeros + "03" + zeros +
		"00030020" + "04" + zeros + "00" + zeros +
		"00040003" + "766d32" + "00050004" + "71656d75" +
		"00060006" + "04007f000001" + "00070012" + "0401" + zeros + "01"
	plain := sample
	plain.Wait = NoWait
	earlier := plain
	earlier.Regions = nil
	if got := hex.EncodeToString(pack(t, earlier)); got != want {
		t.Errorf("packed as\n%s, want\n%s", got, want)
	}
	// Regions is one more kind of field, which an earlier release skips.
	want = strings.NewReplacer("00000097", "000000ab", "00060006", "00090010"+"03"+zeros+"00060006").Replace(want)
	if got := hex.EncodeToString(pack(t, plain)); got != want {
		t.Errorf("with Regions, packed as\n%s, want\n%s", got, want)
	}
	waiting := strings.NewReplacer("000000ab", "000000b0", "00060006", "000a0001"+"01"+"00060006").Replace(want)
	if got := hex.EncodeToString(pack(t, sample)); got != waiting {
		t.Errorf("with a wait, packed as\n%s, want\n%s", got, waiting)
	}
	onXen := plain
	onXen.HostID = "r4"
	want = strings.NewReplacer("000000ab", "000000b1", "00090010", "00080002"+"7234"+"00090010").Replace(want)
	if got := hex.EncodeToString(pack(t, onXen)); got != want {
		t.Errorf("with a host ID, packed as\n%s, want\n%s", got, want)
	}
}

func TestSeveralRegions(t *testing.T) {
	in := func(ids ...ID) Record { return Record{Region: ids[0], Regions: ids} }
	earlier := func(id ID) Record { return Record{Region: id} }
	for _, c := range []struct {
		a, b Record
		want bool
	}{
		{in(ID{1}, ID{2}), in(ID{3}, ID{2}), true},
		{in(ID{1}, ID{2}), in(ID{3}, ID{4}), false},
		{in(ID{1}, ID{2}), earlier(ID{1}), true},
		{in(ID{1}, ID{2}), earlier(ID{2}), false}, // as the earlier release would answer
	} {
		a, err := Unpack(pack(t, c.a), "peer")
		if err != nil || !reflect.DeepEqual(a, c.a) || a.Neighbour(c.b) != c.want || c.b.Neighbour(a) != c.want {
			t.Errorf("%v and %v: want %v (%v)", a.Regions, c.b, c.want, err)
		}
	}
}

func TestAnyNumberOfAddresses(t *testing.T) {
	for _, n := range []int{0, 1, 40000} {
		want := sample
		want.Addrs, want.HostID = nil, "rack 4"
		for range n {
			want.Addrs = append(want.Addrs, sample.Addrs...)
		}
		if got, err := Unpack(pack(t, want), "peer"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%d addresses came back as %d, %v", 2*n, len(got.Addrs), err)
		}
	}
}

func TestFieldAddedOnOneSide(t *testing.T) {
	for k, about := range kinds {
		if about.size == 0 {
			continue
		}
		for _, n := range []int{max(about.size-4, 0), about.size + 4} {
			_, err := Unpack(rewrite(t, Version, func(at kind, value []byte) []byte {
				if at == kind(k) {
					return append(value, 0, 0, 0, 0)[:n]
				}
				return value
			}), "rank 3 on vm2")
			want := &SizeError{"rank 3 on vm2", about.name, int64(about.size), int64(n), Version}
			if !reflect.DeepEqual(err, want) {
				t.Errorf("%s of %d bytes: %v", about.name, n, err)
			}
		}
	}
	message := (&SizeError{"rank 3 on vm2", "the identity", 12, 8, 2}).Error()
	for _, want := range []string{"rank 3 on vm2", "12 bytes expected, 8 received", "version is 2, ours is 1"} {
		if !strings.Contains(message, want) {
			t.Errorf("%q lacks %q", message, want)
		}
	}
}

func TestLaterVersionsFieldsAreSkipped(t *testing.T) {
	b := rewrite(t, Version+1, func(k kind, value []byte) []byte {
		if kinds[k].size != 0 {
			return append(value, 9, 9, 9)
		}
		return value
	}, 0, 99, 0, 2, 'h', 'i')
	if got, err := Unpack(b, "peer"); err != nil || !reflect.DeepEqual(got, sample) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestEveryTruncationFails(t *testing.T) {
	b := pack(t, sample)
	for n := range len(b) {
		var size *SizeError
		if _, err := Unpack(b[:n], "peer"); !errors.As(err, &size) || size.Received != int64(n) {
			t.Errorf("%d of %d bytes: %v", n, len(b), err)
		}
	}
	if _, err := Unpack([]byte{0, 1, 0, 0, 0, 0}, "peer"); err == nil {
		t.Error("accepted a record without fields")
	}
}

func TestNeighbour(t *testing.T) {
	for _, c := range []struct {
		name string
		a, b Record
		want bool
	}{
		{"one kernel", Record{Kernel: ID{1}}, Record{Kernel: ID{1}}, true},
		{"one region", Record{Kernel: ID{1}, Region: ID{3}}, Record{Kernel: ID{2}, Region: ID{3}}, true},
		{"equal domain IDs on two hosts", Record{Domain: 1, Region: ID{3}}, Record{Domain: 1, Region: ID{4}}, false},
		{"one Xen host", Record{Domain: 1, HostID: "a"}, Record{Domain: 2, HostID: "a"}, true},
		{"two Xen hosts", Record{HostID: "a"}, Record{HostID: "b"}, false},
		{"no back ends", Record{}, Record{}, false},
	} {
		if c.a.Neighbour(c.b) != c.want || c.b.Neighbour(c.a) != c.want {
			t.Errorf("%s: want %v", c.name, c.want)
		}
	}
}

func TestMayBecomeNeighbour(t *testing.T) {
	drained, unplugged, onXen := Record{Wait: WaitsForRegion}, Record{Wait: MayWaitForRegion}, Record{Wait: WaitsForXen, HostID: "a"}
	for _, c := range []struct {
		name string
		a, b Record
		want bool
	}{
		{"drained, and a region", drained, Record{Region: ID{3}}, true},
		{"drained, and another host's region", Record{Wait: WaitsForRegion, Region: ID{4}}, Record{Region: ID{3}}, true},
		{"both drained", drained, drained, true},
		{"drained, and no device", drained, unplugged, true},
		{"drained, and no back end", drained, Record{}, false},
		{"drained, and Xen", drained, Record{HostID: "a"}, false},
		{"no device, and a region", unplugged, Record{Region: ID{3}}, true},
		{"no device in either", unplugged, unplugged, false},
		{"drained on Xen, and another host", onXen, Record{HostID: "b"}, true},
		{"drained on Xen, and a region", onXen, Record{Region: ID{3}}, false},
		{"two hosts", Record{Region: ID{4}}, Record{Region: ID{3}}, false},
		{"a later release's wait", Record{Wait: 200}, Record{Region: ID{3}}, false},
	} {
		if c.a.MayBecomeNeighbour(c.b) != c.want || c.b.MayBecomeNeighbour(c.a) != c.want {
			t.Errorf("%s: want %v", c.name, c.want)
		}
	}
}

func FuzzUnpack(f *testing.F) {
	f.Add(pack(f, sample))
	f.Add(pack(f, Record{}))
	f.Fuzz(func(t *testing.T, b []byte) {
		// Mend the outer length, or nearly every input would stop there.
		b = slices.Clone(b)
		if len(b) >= recordHeader {
			order.PutUint32(b[2:], uint32(len(b)-recordHeader))
		}
		r, err := Unpack(b, "peer")
		if size := new(SizeError); err != nil {
			if !errors.As(err, &size) || size.Expected == size.Received {
				t.Fatalf("error without two sizes: %v", err)
			}
			return
		}
		if again, err := Unpack(pack(t, r), "peer"); err != nil || !reflect.DeepEqual(again, r) {
			t.Fatalf("%+v came back as %+v, %v", r, again, err)
		}
	})
}
