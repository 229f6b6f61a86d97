package text

// Nearest returns the name that a word was most likely meant to be, or "" if none
// is close. Of names that are equally close, it returns the first.
func Nearest(word string, names []string) (best string) {
	if len(word) > 64 {
		return ""
	}
	least := max(len(word)*2/3, 2) + 1
	for _, name := range names {
		distance := editDistance(word, name)
		if distance < least && distance <= max(len(word), len(name))/2 {
			best = name
			least = distance
		}
	}
	return best
}

// editDistance returns how many letters must be added, removed or changed to turn a into b.
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			above := row[j+1]
			row[j+1] = min(diagonal, row[j]+1, above+1)
			diagonal = above
		}
	}
	return row[len(b)]
}
