package quantity

import (
	"math/big"
	"regexp"
	"strings"
)

// cutNumber splits a decimal number, such as "1.5", from the text that follows it.
// The number is nil if the text does not begin with one.
func cutNumber(text string) (number *big.Rat, rest string) {
	rest = strings.TrimLeft(text, "0123456789.")
	number, _ = new(big.Rat).SetString(text[:len(text)-len(rest)])
	return number, strings.TrimSpace(rest)
}

// roundUp multiplies a number by its unit. It rounds up, since 0 can mean no limit.
func roundUp(number *big.Rat, unit uint64) *big.Int {
	product := new(big.Rat).Mul(number, new(big.Rat).SetUint64(unit))
	whole := new(big.Int).Quo(product.Num(), product.Denom())
	if !product.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	return whole
}

// numberMistake names the usual ways of writing a number that no parser here
// reads, as a clause for an error. It is empty for any other text.
func numberMistake(text string) string {
	for _, mistake := range []struct{ pattern, clause string }{
		{`^$`, ", because it is empty"},
		{`^-\.?\d`, ", because it is negative"},
		{`^\+\d`, ", because it has a plus sign, and values are never relative"},
		{`^0x[\da-f]+$`, ", because it is hexadecimal"},
		{`^[\d.]+e[-+]?\d`, ", because it has an exponent"},
		{`^\d{1,3}([,_' ]\d{3})+(\D|$)`, ", because it has separators between its digits"},
		{`^\d+,\d`, ", because it has a comma"},
	} {
		if regexp.MustCompile(mistake.pattern).MatchString(strings.ToLower(strings.TrimSpace(text))) {
			return mistake.clause
		}
	}
	return ""
}

// IsUnlimited recognises the words for "no limit" of Slurm, systemd and the kernel.
func IsUnlimited(text string) bool {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "unlimited", "infinite", "infinity", "max":
		return true
	}
	return false
}

// OrUnlimited extends a parser of limits, for which 0 means none, to those words.
func OrUnlimited(parse func(string) (uint64, error)) func(string) (uint64, error) {
	return func(text string) (uint64, error) {
		if IsUnlimited(text) {
			return 0, nil
		}
		return parse(text)
	}
}
