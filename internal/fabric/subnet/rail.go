package subnet

import "fmt"

// RailName names a port within its host, so that the matching ports of identically built hosts get the same name:
// "mlx5_3", or "mlx5_3/2" for the second port of that adapter. If the adapter's name is not known, the name has the
// form "port 1".
func RailName(adapter string, number int) string {
	switch {
	case adapter == "":
		return fmt.Sprint("port ", number)
	case number > 1:
		return fmt.Sprintf("%s/%d", adapter, number)
	}
	return adapter
}

// Rail returns the port's name within its host, such as "mlx5_3" or "mlx5_3/2". See RailName.
func (p *Port) Rail() string { return RailName(p.Adapter(), p.Number) }
