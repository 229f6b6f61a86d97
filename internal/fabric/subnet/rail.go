package subnet

import "fmt"

// RailName names a port within its host, so that like hosts use the same word: "mlx5_3", or
// "mlx5_3/2" for the second port of that adapter. Without an adapter's name it is "port 1".
func RailName(adapter string, number int) string {
	switch {
	case adapter == "":
		return fmt.Sprint("port ", number)
	case number > 1:
		return fmt.Sprintf("%s/%d", adapter, number)
	}
	return adapter
}

// Rail returns the port's RailName.
func (p *Port) Rail() string { return RailName(p.Adapter(), p.Number) }
