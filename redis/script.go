package redis

import (
	"embed"
	"strings"

	"github.com/locks/locks/redis/internal/transport"
)

//go:embed lua
var lua embed.FS

// Whether success counts only once the replicas have the write.
const durable, local = true, false

// The numbers order the scripts of one pipeline: what frees a name goes before
// what takes one.
var (
	voidScript       = load(1, local, "void")
	releaseScript    = load(2, local, "release")
	undoScript       = load(3, local, "undo")
	renewScript      = load(4, durable, "renew")
	keepScript       = load(5, durable, "keep")
	recordTickScript = load(6, durable, "numbers", "record_tick")
	takeAwayScript   = load(7, local, "take_away")
	resumeScript     = load(8, durable, "numbers", "grant", "resume")
	acquireScript    = load(9, durable, "numbers", "grant", "acquire")
	confirmScript    = load(10, durable, "numbers", "confirm")
	inspectScript    = load(11, local, "numbers", "inspect")
	lastTickScript   = load(12, local, "numbers", "last_tick")
	resetTickScript  = load(13, durable, "numbers", "reset_tick")
)

func load(order int, durable bool, files ...string) *transport.Script {
	var source strings.Builder
	for _, file := range append([]string{"common"}, files...) {
		text, err := lua.ReadFile("lua/" + file + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return transport.NewScript(source.String(), order, durable)
}
