package plan

import (
	"iter"
	"math/bits"
	"slices"
)

// A bitset is a set of small numbers. Sets that are combined must have the same size.
type bitset []uint64

func newBitset(size int) bitset { return make(bitset, (size+63)/64) }

func (s bitset) add(n int) { s[n/64] |= 1 << (n % 64) }

func (s bitset) isEmpty() bool {
	return !slices.ContainsFunc(s, func(word uint64) bool { return word != 0 })
}

func (s bitset) addAll(other bitset) {
	for i, word := range other {
		s[i] |= word
	}
}

// without returns a new set of the numbers that are in s but not in other.
func (s bitset) without(other bitset) bitset {
	rest := slices.Clone(s)
	for i, word := range other {
		rest[i] &^= word
	}
	return rest
}

// within returns a new set of the numbers that are in both s and other.
func (s bitset) within(other bitset) bitset { return s.without(s.without(other)) }

// all yields the numbers in order.
func (s bitset) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(64*i + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}
