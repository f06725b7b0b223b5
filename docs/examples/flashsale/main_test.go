package main

func Example() {
	main()
	// Output: 50 orders, 0 items left
}
