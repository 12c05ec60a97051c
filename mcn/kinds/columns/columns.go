// Package columns says what "kubectl get" shows of each kind.
package columns

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
)

// Column is one column of a kind's table.
type Column[T metav1.Object] struct {
	metav1.TableColumnDefinition
	Cell func(obj T, now time.Time) any
}

// Plain is the table of a kind that shows only a name and an age.
func Plain[T metav1.Object]() []Column[T] { return []Column[T]{name[T](), age[T]()} }

func name[T metav1.Object]() Column[T] {
	column := text("Name", T.GetName)
	column.Format = "name"
	return column
}

func age[T metav1.Object]() Column[T] {
	return timed("Age", func(obj T, now time.Time) string { return since(obj.GetCreationTimestamp().Time, now) })
}

func text[T metav1.Object](title string, cell func(T) string) Column[T] {
	return timed(title, func(obj T, _ time.Time) string { return cell(obj) })
}

func timed[T metav1.Object](title string, cell func(T, time.Time) string) Column[T] {
	return Column[T]{metav1.TableColumnDefinition{Name: title, Type: "string"}, func(obj T, now time.Time) any { return cell(obj, now) }}
}

func since(then, now time.Time) string {
	if then.IsZero() {
		return "<unknown>"
	}
	return duration.HumanDuration(now.Sub(then))
}
