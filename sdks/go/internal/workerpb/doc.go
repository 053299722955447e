// Package workerpb holds the messages of the worker protocol, generated from proto/.
package workerpb
