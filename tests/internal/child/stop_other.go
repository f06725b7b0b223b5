//go:build !linux

package child

func awaitStop(int) {}
