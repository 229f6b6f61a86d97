package subnet

import "testing"

func TestHostOf(t *testing.T) {
	for description, want := range map[string]string{
		"n3 mlx5_0": "n3", "gpu-01.example.org HCA-1": "gpu-01.example.org", "mt01 HCA-1": "mt01", "intel7 hfi1_0": "intel7",
		"MT4123 ConnectX6   Mellanox Technologies": "", "MT25408 ConnectX Mellanox Technologies": "", "QLogic Infiniband HCA": "",
		"localhost.localdomain mlx5_0": "", "(none) mlx5_0": "", "mlx5_0": "", "HCA-2": "", "ConnectX-7": "", "Intel x": "", "": "", "all": "", "^n1": "", "n1,n2": "", "n1`id`": "",
	} {
		if got := HostOf(description); got != want {
			t.Errorf("%q: got %q, want %q", description, got, want)
		}
	}
}
