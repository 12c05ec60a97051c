// Package systemd holds the unit that runs mcnd, for programs that install it.
package systemd

import _ "embed" // for the unit

// UnitName is the file name of Unit.
const UnitName = "mcnd.service"

// Unit starts /usr/bin/mcnd, which takes its settings from /etc/mcn/config.yaml.
//
//go:embed mcnd.service
var Unit string
