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

// roundUp multiplies a number by its unit. It rounds up so that a tiny value does not
// become 0, which can mean no limit.
func roundUp(number *big.Rat, unit uint64) *big.Int {
	product := new(big.Rat).Mul(number, new(big.Rat).SetUint64(unit))
	whole := new(big.Int).Quo(product.Num(), product.Denom())
	if !product.IsInt() {
		whole.Add(whole, big.NewInt(1))
	}
	return whole
}

// numberMistake recognises common ways of writing a number that this package does not
// accept. It returns a clause that explains the mistake in an error message, or "" for any
// other text.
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

// IsUnlimited reports whether text is a word that Slurm, systemd or the kernel uses for "no limit".
func IsUnlimited(text string) bool {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "unlimited", "infinite", "infinity", "max":
		return true
	}
	return false
}

// OrUnlimited wraps a parser of limits, so that it returns 0, which means no limit, for
// the words that IsUnlimited accepts.
func OrUnlimited(parse func(string) (uint64, error)) func(string) (uint64, error) {
	return func(text string) (uint64, error) {
		if IsUnlimited(text) {
			return 0, nil
		}
		return parse(text)
	}
}
