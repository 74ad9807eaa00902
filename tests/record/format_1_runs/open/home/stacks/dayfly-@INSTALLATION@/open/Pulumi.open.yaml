encryptionsalt: v1:PqyTWJqtYxY=:v1:xPrxIBpLsN8KTEvD:x6rUMk3YU3kXaHgPo6ddDV415SeU6g==
