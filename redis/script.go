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
	acquireScript    = load(true, "common", "numbers", "acquire")
	confirmScript    = load(true, "common", "numbers", "confirm")
	renewScript      = load(true, "common", "renew")
	releaseScript    = load(false, "common", "release")
	voidScript       = load(false, "void")
	undoScript       = load(false, "common", "undo")
	revokeScript     = load(false, "common", "revoke")
	inspectScript    = load(false, "common", "numbers", "inspect")
	lastTickScript   = load(false, "numbers", "last_tick")
	recordTickScript = load(true, "common", "numbers", "record_tick")
)

func load(durable bool, files ...string) *script {
	var source strings.Builder
	for _, file := range files {
		text, err := lua.ReadFile("lua/" + file + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return &script{source: source.String(), hash: goredis.NewScript(source.String()).Hash(), durable: durable}
}
