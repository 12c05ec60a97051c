// Package sim tests placement and scaling by running the real planners, those of the workloads
// included, on a simulated clock. It has scenarios written as text, properties and a benchmark.
package sim
