package store

import "errors"

// WrittenByNewer reports whether err is about state that a later release wrote.
func WrittenByNewer(err error) bool { return errors.Is(err, errNewer) }
