package backend

// CheckProgram fails if a backend is a program that cannot be run from dir. It runs nothing.
func CheckProgram(dir, name string) error {
	if name == LocalCloud || name == BuiltinBalancer || name == HAProxyBalancer {
		return nil
	}
	_, err := programExchange(dir, name)
	return err
}
