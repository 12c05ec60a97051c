package console

import (
	"bytes"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Screen shows one picture after another: on a terminal in place, and elsewhere as a log of those that differ.
type Screen struct {
	console *Console
	// terminal is nil where standard output is none.
	terminal *os.File
	shown    string
}

// Screen takes over standard output until it is closed.
func (c *Console) Screen() *Screen {
	s := &Screen{console: c}
	if terminalWidth(c.stdout) > 0 {
		s.terminal = c.stdout.(*os.File)
		// The alternate screen, with no wrapping and no cursor.
		_, _ = io.WriteString(s.terminal, "\x1b[?1049h\x1b[?7l\x1b[?25l")
	}
	return s
}

// Show has draw make a picture. The log leaves out one whose subject is that of the last, though its ages may differ.
func (s *Screen) Show(subject string, draw func(*Console)) {
	if s.terminal == nil {
		if subject != s.shown {
			draw(s.console)
			s.console.Printf("\n")
		}
		s.shown = subject
		return
	}
	var picture bytes.Buffer
	draw(New(&picture, &picture))
	lines := strings.Split(strings.TrimSuffix(picture.String(), "\n"), "\n")
	if _, height, err := term.GetSize(int(s.terminal.Fd())); err == nil && height > 0 && len(lines) > height {
		lines = append(lines[:height-1], "(the window is too short for the rest)")
	}
	_, _ = io.WriteString(s.terminal, "\x1b[H\x1b[J"+strings.Join(lines, "\n"))
}

// Close gives the terminal back as it was.
func (s *Screen) Close() {
	if s.terminal != nil {
		_, _ = io.WriteString(s.terminal, "\x1b[?25h\x1b[?7h\x1b[?1049l")
	}
}
