encryptionsalt: v1:bw5pvONrOKU=:v1:PxjMdDGZSF1FRGe7:GyzYjb2oPdxq1zjjX5IJwhJ25ETFSg==
