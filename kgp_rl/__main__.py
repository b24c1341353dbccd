from kgp_rl.cli.run import main

if __name__ == "__main__":
    main()
