package redis

import (
	"embed"
	"strings"

	goredis "github.com/redis/go-redis/v9"
)

//go:embed lua
var lua embed.FS

type script struct {
	source, hash string
	// durable says that success counts only once the replicas have it.
	durable bool
}

var (
	acquireScript    = load(true, "numbers", "acquire")
	confirmScript    = load(true, "numbers", "confirm")
	renewScript      = load(true, "renew")
	releaseScript    = load(false, "release")
	voidScript       = load(false, "void")
	undoScript       = load(false, "undo")
	revokeScript     = load(false, "revoke")
	inspectScript    = load(false, "numbers", "inspect")
	lastTickScript   = load(false, "numbers", "last_tick")
	recordTickScript = load(true, "numbers", "record_tick")
)

// scripts is their order in a flight: what frees a name goes before what takes one.
var scripts = []*script{
	voidScript, releaseScript, undoScript, renewScript, recordTickScript,
	revokeScript, acquireScript, confirmScript, inspectScript, lastTickScript,
}

func load(durable bool, files ...string) *script {
	var source strings.Builder
	for _, file := range append([]string{"common"}, files...) {
		text, err := lua.ReadFile("lua/" + file + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return &script{source: source.String(), hash: goredis.NewScript(source.String()).Hash(), durable: durable}
}
