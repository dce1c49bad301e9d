from tf_factory.cli import main

main()
