package containerd

import "sync"

// shimGate keeps containers from being created while their shim is exiting, which it does with its last task.
// containerd uses whatever process holds the shim's socket, so a create fails on a shim that is exiting, and hangs on
// one that never came up.
type shimGate struct {
	// creating lets one create through at a time until the shim is up and has a task. Two that find no shim could each
	// start one, and one of those would run its pods with no socket. And a create that fails ends a shim that has no task
	// yet, even if another is under way.
	creating sync.Mutex
	// entry is held while calls is being locked, so that looking at tasks and taking that lock are one step.
	entry sync.Mutex
	// calls is write-locked by whatever may end the shim, and read-locked by creates and by other deletions.
	calls sync.RWMutex

	mu sync.Mutex
	// tasks are those that this daemon has created and not begun to delete. Any of them keeps the shim alive.
	tasks map[string]bool
}

// gatedShim is what a gate needs of its shim.
type gatedShim struct {
	// endIfUnused is called if the shim may have no task, with no other call under way.
	endIfUnused func()
	// takesSeveral reports whether the shim is up, and can be given several creates at once.
	takesSeveral func() bool
}

// beginCreate returns when there is either no shim or one that stays until done is called.
func (g *shimGate) beginCreate(task string, shim gatedShim) (done func(created bool)) {
	g.creating.Lock()
	admitNext := sync.OnceFunc(g.creating.Unlock)
	g.entry.Lock()
	defer g.entry.Unlock()
	if !g.hasTasks() && g.calls.TryLock() {
		shim.endIfUnused()
		g.calls.Unlock()
	}
	g.calls.RLock()
	if g.hasTasks() && shim.takesSeveral() {
		admitNext()
	}
	return func(created bool) {
		if created {
			g.mu.Lock()
			g.tasks[task] = true
			g.mu.Unlock()
		}
		g.calls.RUnlock()
		admitNext()
	}
}

// beginDelete holds back creates until done is called, unless another task keeps the shim alive.
func (g *shimGate) beginDelete(task string) (done func()) {
	g.entry.Lock()
	g.mu.Lock()
	delete(g.tasks, task)
	g.mu.Unlock()
	if g.hasTasks() {
		g.calls.RLock()
		g.entry.Unlock()
		return g.calls.RUnlock
	}
	g.calls.Lock()
	return func() {
		g.calls.Unlock()
		g.entry.Unlock()
	}
}

// ifUnused calls end with no other call under way, unless a task is known to keep the shim alive.
func (g *shimGate) ifUnused(end func()) {
	g.entry.Lock()
	defer g.entry.Unlock()
	if g.hasTasks() {
		return
	}
	g.calls.Lock()
	defer g.calls.Unlock()
	end()
}

func (g *shimGate) hasTasks() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.tasks) > 0
}
